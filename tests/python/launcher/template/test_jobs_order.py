"""Whatever a job does before an import comes before it, as under plain Python, warm or cold."""

import pytest

import pjrt_bridge as pb
from support.running import answer, write

# Stands for a library on our list that can tell nearly everything.
SENSITIVE = """
import logging, random, sys, warnings
from time import sleep
SEEN = [os.environ.get("MODE"), sleep.__name__]
random.getrandbits(24)
log = logging.getLogger("peft")
log.info("before its handler")
log.addHandler(logging.StreamHandler())
log.setLevel("INFO")
log.info("after it")
warnings.warn("an old API")
warnings.filterwarnings("ignore", "by peft")
os.environ.setdefault("PEFT_DEFAULT", "1")
try:
    from optional import NAME
except ImportError:
    NAME = None
print(repr("imported"))
"""
LAST_LINES = """
import peft
import logging, random, warnings
random.seed(1) if "SEEDED" not in globals() else None
peft.log.warning("in use"), warnings.warn("by peft")
print([peft.SEEN, peft.NAME, peft.log.level, os.getenv("PEFT_DEFAULT"), random.random()])
print(look("peft")[0])
"""
UNKNOWN = {
    "idle": "import json, sys, logging; logging.getLogger('idle'); sys.meta_path.append(type('F', (), dict(find_spec=lambda *_: None))())",
    "looker": "import sys, importlib.util; print(['PEFT_DEFAULT' in os.environ, bool(importlib.util.find_spec('peft'))])",
    "user": "import peft",
    "seeder": "import random; random.seed(3)",
    "refuser": "import sys; assert 'peft' not in sys.modules",
    "hooker": "import sys; sys.meta_path.insert(0, type('F', (), dict(find_spec=lambda *_: None))())",
    "patcher": "import time; time.sleep = abs",
    "setter": "os.environ['MODE'] = 'by a library'",
    "blocker": "import sys; sys.path.insert(0, os.path.dirname(__file__) + '/../vendored')",
    "ranked": "os.environ.update(MODE='x') if 'LOCAL_RANK' in os.environ else None",
    "builder": "import builtins; builtins.EXTRA = 1",
    "mover": "os.chdir('/usr')",
}  # fmt: skip
WARM = [
    "",
    "import logging\nlogging.basicConfig(level='INFO', format='%(name)s: %(message)s')",
    "import logging\nlog = logging.getLogger('peft')\nlog.setLevel('ERROR')\nlog.propagate = False",
    "import warnings\nwarnings.filterwarnings('ignore', 'an old')\nwarnings.filterwarnings('always', 'by')",
    "print(['PEFT_DEFAULT' in os.environ, 'peft' in sys.modules])",
    "os.environ['MODE'] = 'plain'",
    "from os import environ\nenviron.update(MODE='a', PEFT_DEFAULT='b')\nenviron.setdefault('MODE', 'c')",
    "ROOT = os.path.dirname(__file__)\nos.environ['MODE'] = f'{ROOT}/cache'",
    "class Config:\n    os.environ['MODE'] = 'in a class'",
    "def set_up():\n    os.environ['MODE'] = 'in a function'\nset_up()",
    "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('-x', default='1')\nos.environ['OTHER'] = parser.parse_args().x",
    "sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))",
    "try:\n    import absent\nexcept ImportError:\n    absent = None",
    "try:\n    import absent\n    os.environ['OTHER'] = 'never'\nexcept ImportError:\n    pass",
    "import argparse\ndef parse():\n    return argparse.ArgumentParser().parse_args()\nargs = parse()",
    "import warnings\nwith warnings.catch_warnings():\n    warnings.simplefilter('ignore')\n    import peft",
    "import logging.config\nlogging.config.dictConfig({'version': 1})",
    "import idle", "import looker", "import user", "import seeder\nSEEDED = True",
]  # fmt: skip
COLD = [
    "os.environ['MODE'] = str(len(sys.argv))",
    "if len(sys.argv) == 1:\n    os.environ['MODE'] = 'on a condition'",
    "for name in ['MODE']:\n    os.environ[name] = 'in a loop'",
    "import random\nSEEDED = random.seed(0)",
    "sys.stderr = sys.stdout = open(os.devnull, 'w')\nsys.stdout = sys.__stdout__",
    "sys.path.insert(0, os.path.dirname(__file__) + '/../vendored')",
    "try:\n    import absent\n    os.environ['MODE'] = 'never'\nexcept ImportError:\n    pass",
    "os.environ['MODE'] = os.path.expandvars('$HOME')",
    "MODE = 'default'\nfrom mine import *\nos.environ['MODE'] = MODE",
    "from mine import set_up\n@set_up\ndef f(): pass",
    "import mine\ndef f(x=mine.set_up(1)): pass",
    "import ranked", "import builder",
    "import refuser", "import hooker", "import patcher", "import setter", "import blocker",
    "import mover", "import user\nos.environ['MODE'] = 'too late'",
]  # fmt: skip


@pytest.mark.parametrize("first", WARM + COLD)
@pytest.mark.slow
def test_first_lines(site, outcome, tmp_path, first):
    site.install("peft", SENSITIVE)
    write(tmp_path / "vendored/optional.py", "NAME = 'vendored'")
    write(
        tmp_path / "own/mine.py",
        "import os\nMODE = 'mine'\ndef set_up(f): os.environ['MODE'] = 'x'",
    )
    for name, code in UNKNOWN.items():
        site.install(name, code)
    (*expected, _), said = outcome(first + LAST_LINES, None, env={"LOCAL_RANK": "0"})
    assert outcome(first + LAST_LINES) == ([*expected, first in WARM], said)


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ("PYTHONOPTIMIZE", "print(__debug__)"),
        ("PYTHONHASHSEED", "print(sys.flags.hash_randomization)"),
        ("TZ", "import time; print(time.timezone)"),
    ],
)
def test_a_script_cannot_configure_the_interpreter_that_runs_it(site, outcome, setting, line):
    site.install("peft")
    code = f"os.environ[{setting!r}] = {'JST-9' if setting == 'TZ' else '1'!r}\nimport peft\n{line}"
    assert outcome(code) == outcome(code, None)


def test_a_start_up_hook_runs_in_each_worker(site, outcome):
    site.install("peft")
    site.install("sitecustomize", "RANK = os.getenv('RANK')")
    printed, said = outcome("import peft\nprint(look('sitecustomize', 'RANK'))", ["-v", "-n", 2])
    assert (sorted(printed), "start-up hook" in said) == ([(False, "0"), (False, "1")], True)


@pytest.fixture
def lazy_torch(site):
    site.install("torch/__init__", "default_generator = __import__('random').Random()")
    site.install(
        "torch/_dynamo", "MODE = os.getenv('MODE'); os.environ.setdefault('CACHE', 'usual')"
    )
    site.install("setter", "def act(name='MODE'): os.environ[name] = 'set'")
    site.install("plain_setter", "def act(): os.environ['MODE'] = 'set'")


@pytest.mark.parametrize(
    ("line", "is_preloaded"),
    [
        ("os.environ['OTHER'] = os.getenv('MODE', '')", True),
        ("os.environ['MODE'] = 'set'", False),
        ("os.environ.setdefault('CACHE', 'mine')", False),
        ("os.environ['mode'.upper()] = 'set'", False),
        ("import setter; setter.act('MODE')", False),
        ("import unittest.mock; unittest.mock.patch.dict(os.environ, clear=True).start()", False),
        ("import plain_setter; plain_setter.act()", False),
    ],
)
@pytest.mark.slow
def test_a_lazy_module_is_held_only_if_no_later_line_could_tell(
    lazy_torch, outcome, line, is_preloaded
):
    code = f"""
        import torch
        abs(0)
        {line}
        print(["torch._dynamo" in sys.modules, hasattr(torch, "_dynamo"), os.getenv("CACHE")])
        import torch._dynamo
        print([torch._dynamo.MODE, os.getenv("CACHE")])
        print([look("torch")[0], look("torch._dynamo")[0]])
    """
    assert outcome(code)[0] == [*outcome(code, None)[0][:2], [True, is_preloaded]]


def test_a_change_that_no_source_shows_is_an_error_and_never_a_stale_value(lazy_torch, outcome):
    code = "import torch, setter\nsetter.act()\nimport torch._dynamo"
    assert "The job has changed MODE" in outcome(code, status=1)[1]


def test_a_library_that_is_named_is_taken_as_it_is_with_a_warning(site, caplog):
    site.install("lib", "MODE = os.environ.get('MODE_OF_LIB')")
    for _ in range(2):
        pb.spawn(lambda rank: __import__("os").environ.update(MODE_OF_LIB="fast"), preload="lib")
    assert ["may change MODE_OF_LIB, but lib is named" in each for each in caplog.messages] == [
        True
    ]


def test_a_default_gives_way_to_what_an_earlier_library_set(site, outcome):
    site.install("sklearn", "os.environ.setdefault('MODE', 'by sklearn')")
    site.install("peft", "MODE = os.getenv('MODE')")
    code = "import sklearn\nos.environ.setdefault('MODE', 'mine')\nimport peft\nprint(look('peft', 'MODE'))"
    assert outcome(code) == ([(True, "by sklearn")], "")


def test_an_editable_install_is_read_as_the_jobs_own_code(site, outcome, tmp_path):
    site.install("peft", "MODE = os.getenv('MODE')")
    package = write(
        tmp_path / "elsewhere/mine/__init__.py", "import os\nos.environ['MODE'] = 'mine'"
    )
    code = f"""
        import importlib.util, pjrt_bridge as pb
        spec = importlib.util.spec_from_file_location("mine", {str(package)!r})
        hook = type("Hook", (), dict(find_spec=lambda _, name, *more: spec if name == "mine" else None))
        sys.meta_path.append(hook())
        from pjrt_bridge._launcher.template.caller.opening import Opening
        (opening := Opening(sys.path, [])).read_import("mine", [])
        print([(each.name, each.value) for each in opening.events])
    """
    assert outcome(code, None)[0] == [[("MODE", "mine")]]


def test_hydras_variables_keep_a_lazy_module_out(lazy_torch, outcome, tmp_path):
    write(tmp_path / "own/conf/job.yaml", "hydra:\n  job:\n    env_set:\n      MODE: set")
    code = "import torch\n# hydra.main(config_path='conf')\nprint(look('torch._dynamo')[0])"
    assert outcome(code)[0] == [False]


def test_a_held_import_that_raises_is_the_jobs_to_catch(site, outcome):
    site.install("peft", "import warnings; warnings.warn('old', DeprecationWarning)")
    site.install("idle"), site.install("joblib")
    code = "print(1)\ntry: import peft\nexcept Warning: print(2)\nimport idle, joblib"
    assert outcome(code, env={"PYTHONWARNINGS": "error::DeprecationWarning:peft"})[0] == [1, 2]


def test_a_dangling_link_among_start_up_hooks_is_passed_over_as_python_does(tmp_path):
    (tmp_path / "gone.pth").symlink_to("nowhere")
    code = """
        import site
        from pjrt_bridge._launcher.template import start_up
        site.getsitepackages = lambda: sys.argv[1:]
        print(start_up.unknown_hook())
    """
    assert answer(code, tmp_path) is None
