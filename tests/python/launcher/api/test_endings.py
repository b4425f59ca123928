"""The status of a caller of `start`, its own signal handlers, and interruptions of `results`."""

import os
import signal
import sys

import pytest

import pjrt_bridge as pb
from support.hosts import srun
from support.running import PROGRAMS, python, run


@pytest.mark.parametrize(
    ("ending", "status", "is_logged"),
    [
        ("pass", 1, True),
        ("launch.wait(60); sys.exit(0)", 1, True),
        ("sys.exit(7)", 7, True),
        ("launch.wait(60); sys.last_value = KeyError()", 1, True),  # As pytest sets it.
        ("collect()", 0, False),
        ("launch.stop()", 0, False),
        ("later.append(collect)", 0, True),
    ],
)
@pytest.mark.slow
def test_a_failure_that_nobody_collected_fails_the_program(tmp_path, ending, status, is_logged):
    code = f"""
        import atexit, contextlib, ctypes
        def collect():
            with contextlib.suppress(pb.WorkerError):
                launch.results()
        later = [lambda: print("handler")]
        atexit.register(lambda: [each() for each in later])
        unclosed = open(sys.argv[1], "w")
        unclosed.write("kept")
        libc = ctypes.CDLL(None)
        libc.fdopen.restype = ctypes.c_void_p
        libc.fputs(b"native", ctypes.c_void_p(libc.fdopen(os.dup(1), b"w")))
        launch = pb.start(len, timeout=120)
        {ending}
    """
    done = python(code, tmp_path / "file", status=status)
    assert (done.stdout, "TypeError" in done.stderr) == ("handler\nnative", is_logged)
    assert (tmp_path / "file").read_text() == "kept"


def test_each_uncollected_failure_in_a_join_is_logged():
    code = "pb.start(lambda rank: 1 / 0).wait(60), pb.start(lambda rank: [][0]).wait(60)"
    errors = python(code, env=srun(1, [2]), status=1).stderr
    assert all(name in errors for name in ("ZeroDivisionError", "IndexError"))


@pytest.mark.parametrize(
    ("how", "name", "printed", "status"),
    [
        ("restored", "SIGTERM", "worker", -signal.SIGTERM),
        ("restored", "SIGUSR1", "worker", 0),
        ("restored-own", "SIGTERM", "worker earlier", 0),
        ("set", "SIGTERM", "handler worker", 0),
        ("set", "SIGUSR2", "handler worker", 0),
        ("set-at-once", "SIGTERM", "handler worker", 0),
    ],
)
@pytest.mark.slow
def test_the_callers_handlers_do_not_end_the_relay(tmp_path, how, name, printed, status):
    done = run(
        sys.executable, PROGRAMS / "launches/handlers.py", how, name, tmp_path, status=status
    )
    assert done.stdout.split() == printed.split()


def test_a_notebooks_interrupt_of_another_cell_leaves_the_launch_running(tmp_path):
    code = """
        import pathlib, signal, time
        from support.workers import await_file
        launch = pb.start(lambda rank, go: await_file(go), [go := pathlib.Path(sys.argv[1])], timeout=120)
        launch.pids()
        for cell in range(2):
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.raise_signal(signal.SIGINT)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                print("interrupted")
        go.touch()
        print(len(launch.results()))
    """
    assert python(code, tmp_path / "go").stdout.split() == ["interrupted", "interrupted", "1"]


def signal_once(marker):
    if not marker.exists():
        marker.touch()
        signal.raise_signal(signal.SIGURG)
    return "read"


class SignalsItsReader:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return signal_once, (self.marker,)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
@pytest.mark.slow
def test_results_survive_a_signal_handlers_exception(tmp_path, kind):
    def interrupt(*_):
        raise kind

    def work(rank):
        return SignalsItsReader(tmp_path / str(rank)), os.urandom(2 << 20)  # It needs a file.

    before = signal.signal(signal.SIGURG, interrupt)
    try:
        launch = pb.start(work, nprocs=2, timeout=120)
        for _ in range(2):
            with pytest.raises(kind):
                launch.results()
        assert [(word, len(data)) for word, data in launch.results()] == [("read", 2 << 20)] * 2
    finally:
        signal.signal(signal.SIGURG, before)
