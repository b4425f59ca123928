"""What a job's source says that it will do, as far as that bears on preloading."""

import enum
from typing import NamedTuple

# Listed among the variables that a job may set, if it may change anything that imports depend on.
ANYTHING = "*"


class Kind(enum.Enum):
    PRELOAD = "imports a library that we vouch for: a module, or `module:name` for a name in one"
    IMPORT = "imports any other library"
    SET = "gives a variable this value"
    DEFAULT = "gives a variable this value, unless it has one"
    UNSURE = "may give a variable a value that we cannot foresee"
    PATH = "puts a directory on `sys.path`"
    LINE = "does something ordinary, such as setting up logging"


class Event(NamedTuple):
    kind: Kind
    name: str = ""
    value: str | None = None


class Forecast(NamedTuple):
    # The job's opening: all that it does up to the first line whose effects we do not know.
    events: tuple[Event, ...]
    may_set: dict[str, str]  # The variables that it may set after that, and where.
    libraries: frozenset[str]  # Those that it imports anywhere, and that we do not vouch for.
    ending: str = ""  # The place of the line that ends the opening, if one does.
    too_late: frozenset[str] = frozenset()  # Preloadable libraries that are imported after that.


class LeftOut(NamedTuple):
    """An import that the template leaves to the workers. Unless `preload` names the modules, all
    later imports are left to them too.
    """

    name: str
    reason: str
    variable: str | None = None  # If any, it holds only for launches that may change that one.
    read: tuple[str, ...] = ()  # It holds only while these variables have their present values.
