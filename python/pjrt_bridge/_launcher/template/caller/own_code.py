"""Finding a job's own files, and skimming all of them for what they import and may change."""

import contextlib
import functools
import importlib.machinery
import itertools
import linecache
import os
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pjrt_bridge import _frameworks
from pjrt_bridge._launcher.system import imports
from pjrt_bridge._launcher.wire.forecast import ANYTHING

_MOST_CONFIGURATIONS = 500
_IMPORT = (
    rb"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|(?:\\\n|[^#;\n])*)"
)
# A variable's name counts wherever it stands, unless it is plainly being read.
_NAME = rb"""["']([A-Z][A-Z0-9_]+)["'](?!\s+(?:not\s+)?in\b)|[(,]\s*([A-Z][A-Z0-9_]+)=(?!=)"""
# Patterns for code that changes variables whose names are not in the text, or changes how modules
# are found or what they find. Each key is a word that any match contains.
_ANYTHING = {
    b"environ": rb"""environ(\[(?!["']\w+["']\])[^=\n]*\]\s*=[^=]|\.(setdefault|pop)\((?!\s*["'])"""
    rb"""|\.update\((?![^)]*(["'][A-Z]\w+["']|[A-Z]=))|\.clear|\s*\|?=[^=])"""
    rb"|del [\w.]*environ\[\w",
    b"sys.modules[": rb"sys\.modules\[.*\]\s*=[^=]",
    **{
        word: word
        for word in (
            b"putenv",
            b"dotenv",
            b"meta_path",
            b"import_hook",
            b"patch_all",
            b"patch.dict",
        )
    },
    **_frameworks.SETTINGS,
}


def source(file: str) -> bytes | None:
    """None for what is compiled, or cannot be read. A namespace package has no text."""
    with contextlib.suppress(OSError):
        if not file.endswith((".so", ".pyc")):
            return b"" if Path(file).is_dir() else Path(file).read_bytes()
    return None


def source_of(code: types.CodeType, namespace: dict[str, Any] | None = None) -> bytes | None:
    """The text of the file, the notebook's cell or the `python -c` that the code is from."""
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)].encode(errors="replace")
    linecache.checkcache(code.co_filename)
    return "".join(linecache.getlines(code.co_filename, namespace)).encode(errors="replace") or None


def absolute(module: str, package: str) -> str:
    """The full name of a module that an import in `package` may name with leading dots."""
    level = len(module) - len(module.lstrip("."))
    parents = package.split(".")[: package.count(".") + 2 - level] if level else []
    return ".".join(filter(None, [*parents, module[level:]]))


class Finder:
    """Follows imports through the user's own files, and our integrations, visiting each once."""

    def __init__(self, sys_path: list[str]) -> None:
        self._visited: set[str] = set()
        self._use(sys_path)

    def _use(self, sys_path: list[str]) -> None:
        self.path = imports.SearchPath(sys_path)
        self.is_library = functools.cache(self.path.is_library)
        self._locate = functools.cache(self.path.locate)

    def add_directory(self, directory: str, first: bool) -> None:
        others = self.path.directories
        self._use([directory, *others] if first else [*others, directory])

    def is_absent(self, package: str) -> bool:
        return not self._locate(package) and not self._found_by_hook(package)

    def _found_by_hook(self, package: str) -> bool:
        """Whether an import hook finds it, as for most editable installs. If the hook says where it
        is, that directory joins our search path.
        """
        hooks = (each for each in sys.meta_path if each is not importlib.machinery.PathFinder)
        specs = (each.find_spec(package, None) for each in hooks if hasattr(each, "find_spec"))
        if (spec := next(filter(None, specs), None)) and spec.origin:
            top = Path(spec.origin)
            self.add_directory(str(top.parents[top.stem == "__init__"]), first=False)
        return bool(spec)

    def new_files(self, module: str) -> Iterator[tuple[str, str]]:
        """Each file not yet visited that importing the module runs, with that file's package."""
        package = imports.package_of(module)
        if package == imports.OURS and not module.startswith(f"{package}.integrations."):
            return
        if not self.is_absent(package) and not self._locate(package):
            yield package, ""  # It has no source that we could read.
        for index, file in enumerate(self._locate(module)):
            if file not in self._visited and (package != imports.OURS or index):
                self._visited.add(file)
                yield file, ".".join(module.split(".")[: index + file.endswith("__init__.py")])


def _is_read(text: bytes, name: re.Match[bytes]) -> bool:
    before = text[max(name.start() - 20, 0) : name.start()]
    if before.endswith(b"environ[") and b"del " not in before:
        return not re.match(rb"\]\s*\+?=[^=]", text[name.end() : name.end() + 20])
    return before.endswith((b"getenv(", b"environ.get("))


def _has_hydra_set_variables(text: bytes, directory: Path) -> bool:
    paths = re.findall(rb"""config_path\s*=\s*["']([^"']+)""", text)
    files = (file for path in paths for file in (directory / os.fsdecode(path)).rglob("*.yaml"))
    texts = (source(str(file)) or b"" for file in itertools.islice(files, _MOST_CONFIGURATIONS))
    return "env_set" in " ".join(sys.argv) or any(re.search(rb"env_set:(?! {})", t) for t in texts)


class Skim:
    def __init__(self, sys_path: list[str]) -> None:
        self.libraries: set[str] = set()
        self.may_set: list[tuple[str, str]] = []  # Each mention of a variable, and its place.
        self._finder = Finder(sys_path)
        self._modules: set[str] = set()

    def read_import(self, module: str) -> None:
        package = imports.package_of(module)
        if module in self._modules or package in ("", imports.OURS) or imports.is_standard(package):
            return
        self._modules.add(module)
        if self._finder.is_library(package):
            return self.libraries.add(package)
        for file, parent in self._finder.new_files(module):
            self.read(source(file), file, parent)

    def read(self, text: bytes | None, file: str, package: str = "") -> None:
        if text is None:
            return self.may_set.append((ANYTHING, f"{file}, which has no source,"))
        found = [
            ((match[1] or match[2]).decode(), match.start())
            for match in re.finditer(_NAME, text)
            if not _is_read(text, match)
        ]
        patterns = (pattern for word, pattern in _ANYTHING.items() if word in text)
        found += [(ANYTHING, hit.start()) for each in patterns if (hit := re.search(each, text))]
        line, counted = 1, 0
        for name, start in sorted(found, key=lambda each: each[1]):
            line, counted = line + text.count(b"\n", counted, start), start
            self.may_set.append((name, f"line {line} of {file}"))
        if b"hydra" in text and _has_hydra_set_variables(text, Path(file).parent):
            self.may_set.append((ANYTHING, "env_set in Hydra's configuration"))
        for origin, listed in re.findall(_IMPORT, text):
            parent = f"{absolute(origin.decode(), package)}." if origin else ""
            self.read_import(parent.rstrip("."))
            for name in re.findall(rb"(?:^|[,(])[\s\\]*([\w.]+)", re.sub(rb"#.*", b"", listed)):
                self.read_import(parent + name.decode())
