"""What the package exposes, what importing it does, and which way its parts depend."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import pytest

import pjrt_bridge as pb
from pjrt_bridge import native
from support.running import ROOT, answer

STUB = ast.parse(Path(native.__file__).with_name("native.pyi").read_text()).body


def parameters(function):
    """Names and defaults. pybind11 states them in the first line of the docstring."""
    if getattr(function, "__text_signature__", None):
        return [*inspect.signature(function).parameters]
    line = function.__doc__.splitlines()[0]
    return re.findall(
        r"[(,] ?(\*(?=,)|\*?\w+)(?:: (?:[^=,)[]|\[.*?\])+?(?= = |[,)]))?(?: = ([^,)]+))?",
        line.split(" -> ")[0],
    )


def stub_parameters(node):
    arguments = node.args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    pairs = [(a.arg, d) for a, d in zip(arguments.args, defaults, strict=True)]
    if arguments.vararg or arguments.kwonlyargs:
        pairs.append(("*" + (arguments.vararg.arg if arguments.vararg else ""), None))
    pairs += [(a.arg, d) for a, d in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    return [(name, ast.unparse(default) if default else "") for name, default in pairs]


def test_the_stub_has_the_modules_names():
    defined = {node.name for node in STUB if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    imports = [node for node in STUB if isinstance(node, ast.ImportFrom)]
    exported = {
        alias.name for node in imports for alias in node.names if alias.asname == alias.name
    }
    assert {name for name in defined | exported if name[0] != "_"} == set(native.__all__)
    private = {
        name for name, value in vars(native).items() if re.match("_[a-z]", name) and callable(value)
    }
    assert {name for name in defined if name[0] == "_"} == {*private, "_ArrayType", "_FileStamps"}


def test_the_stub_has_the_modules_signatures():
    for node in STUB:
        if isinstance(node, ast.FunctionDef):
            assert parameters(getattr(native, node.name)) == stub_parameters(node), node.name
        elif isinstance(node, ast.ClassDef):
            members = vars(getattr(native, node.name))
            public = {name for name in members if re.match("[^_]|__(call|array|dlpack)", name)}
            assert public == {member.name for member in node.body}
            for method in (member for member in node.body if not member.decorator_list):
                assert parameters(members[method.name]) == stub_parameters(method), method.name


def test_the_package_is_the_native_module_plus_the_launcher():
    launcher = ("spawn", "start", "Launch", "Group", "DevicePool", "state", "restart_count")
    exchanges = {"barrier", "broadcast", "all_gather"}
    assert set(pb.__all__) - set(native.__all__) == {*launcher, *exchanges, "native", "__version__"}
    assert all(getattr(pb, name) is getattr(native, name) for name in native.__all__)


def test_the_native_module_works_alone():
    assert native.resolve("cpu", 2) == native.Selection("cpu", (0, 1), 2, 1)
    assert [device.id for device in native.init("cpu", 2).devices()] == [0, 1]
    with pytest.raises(native.FailedPreconditionError):
        native.init("cpu", 3)


def test_importing_and_counting_are_inert():
    code = """
        import ctypes, subprocess
        pb.world_size(), pb.discover(), pb.resolve(), pb.spawn
        inherited = subprocess.run(["env", "-0"], capture_output=True, timeout=60).stdout
        started_with = open("/proc/self/environ", "rb").read()
        print((
            len(os.listdir("/proc/self/task")),
            [name for name in ("torch", "numpy", "jax", "libtpu") if name in sys.modules],
            [word for word in ("xla_", "libtpu", "libcuda") if word in open("/proc/self/maps").read()],
            sorted(set(inherited.split(b"\\0")) ^ set(started_with.split(b"\\0"))),
        ))
    """
    assert answer(code, env={"LC_ALL": "C.UTF-8"}) == (1, [], [], [])


@pytest.mark.parametrize(
    ("name", "builtin"),
    [
        ("InvalidArgumentError", ValueError),
        ("DeadlineExceededError", TimeoutError),
        ("Error", RuntimeError),
    ],
)
def test_errors_pickle_whole(name, builtin):
    error = pickle.loads(pickle.dumps(getattr(pb, name)("what", "remedy")))
    assert isinstance(error, builtin)
    assert (type(error).__name__, error.hint) == (name, "remedy")
    assert str(error) == f"{error.code.name}: what\nremedy"


@pytest.mark.parametrize(
    ("files", "forbidden"),
    [
        ("csrc/base/*", r'#include "(discovery|job|pjrt|runtime|bindings)/'),
        (
            "csrc/discovery/**/*",
            r"#include .(job/|pjrt/|runtime/|pjrt_c_api|pjrt_bridge/(client|plugin))",
        ),
        ("csrc/job/**/*", r"#include .(pjrt/|runtime/|pjrt_c_api|pjrt_bridge/(client|plugin))"),
        ("csrc/pjrt/*", r'#include "(discovery/|job/|runtime/|pjrt_bridge/(accelerator|host))'),
        ("csrc/runtime/*", r"#include .(bindings/|pybind11)"),
        (
            "python/pjrt_bridge/_launcher/**/*.py",
            r"(?i)\b(cuda|tpu|gpu)\b|pjrt_bridge\.(integ|_cli)",
        ),
        (
            "python/pjrt_bridge/_launcher/**/*.py",
            r"""["']/proc/[\w{]|import ctypes|memfd|\b(runpy|atexit|threading|subprocess)\._""",
        ),
        (
            "python/pjrt_bridge/_launcher/**/*.py",
            r"_frameworks\.(?!framework\b|import_hook\b)\w+(\.\w+)* import",
        ),
        ("csrc/**/*", r"pjrt_bridge\._launcher"),
        ("python/pjrt_bridge/_[fe]*/**/*.py", r"pjrt_bridge\._launcher"),
        ("python/pjrt_bridge/_*/**/*.py", r"(?m)^\s*(import|from) (torch|lightning|jax)"),
    ],
)
def test_dependencies_point_one_way(files, forbidden):
    sources = [file for file in ROOT.glob(files) if file.is_file()]
    sources = [
        file for file in sources if "ctypes" not in forbidden or file.parent.name != "system"
    ]
    assert sources
    assert [file.name for file in sources if re.search(forbidden, file.read_text())] == []


def test_a_launchers_file_runs_in_one_kind_of_process():
    shared = {"wire", "system"}
    allowed = {
        "api": {"control"},
        "control": {"template.caller"},
        "template.caller": {"control"},
        "template": {"keeper.keeper"},  # Each forks the next, and calls its entry there.
        "keeper": {"worker.entry"},
    }
    launcher, strays = ROOT / "python/pjrt_bridge/_launcher", []
    for file in launcher.glob("*/**/*.py"):
        folder = ".".join(file.parent.relative_to(launcher).parts)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and "._launcher" in node.module:
                names = [f"{node.module}.{each.name}.".split(".", 2)[2] for each in node.names]
                starts = tuple(f"{each}." for each in {folder, *shared, *allowed.get(folder, ())})
                strays += [(file.name, name) for name in names if not name.startswith(starts)]
    assert strays == []
    assert [file.name for file in launcher.glob("*.py")] == ["__init__.py"]
