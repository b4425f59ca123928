"""Workers' output, log files and the debugger."""

import contextlib
import ctypes
import io
import os
import re
import time

import pexpect
import pytest

import pjrt_bridge as pb
from support.running import DEADLINE, GROWING_LIMITS, run
from support.workers import announce, await_file


def test_tags_go_on_whole_lines_of_any_bytes(script):
    command = script("""
        def work(rank):
            for _ in range(100):
                for piece in (b"%d" % rank * 5000, b"\\xff\\xfe", b"\\n"):
                    os.write(1, piece)
            os.write(1, b"\\n")
            os.write(2, b"unfinished")
        if __name__ == "__main__":
            spawn(work, nprocs=3, tag_output=True)
    """)
    done = run(*command, text=False, errors=None)
    lines = [
        b"[rank %d] " % n + end
        for n in range(3)
        for end in [b"%d" % n * 5000 + b"\xff\xfe"] * 100 + [b""]
    ]
    assert sorted(done.stdout.splitlines()) == sorted(lines)
    assert sorted(done.stderr.splitlines()) == [b"[rank %d] unfinished" % n for n in range(3)]


@pytest.mark.parametrize("unbuffered", ["", "1"], ids=["buffered", "unbuffered"])
def test_no_rank_prints_inside_the_line_of_another(program, unbuffered):
    command = program("interrupted_line.py")
    done = run(*command, env={"PYTHONUNBUFFERED": unbuffered})
    assert done.stdout == done.stderr == "short\nlong line\n"


def test_a_lone_unbuffered_worker_holds_nothing_back(script):
    command = script("""
        if __name__ == "__main__":
            spawn(lambda rank: print("last words", end="") or os._exit(1))
    """)
    assert run(*command, env={"PYTHONUNBUFFERED": "1"}, status=1).stdout == "last words"


def test_a_progress_bar_is_drawn_as_it_goes_on_one_tagged_line(spawn, tmp_path):
    class Screen(io.StringIO):
        def flush(self):
            if "0/3" in self.getvalue():
                (tmp_path / "drawn").touch()

    def work(rank):
        import tqdm

        for _ in tqdm.trange(3, mininterval=0):
            await_file(tmp_path / "drawn")

    with contextlib.redirect_stderr(Screen()) as screen:
        spawn(work, tag_output=True)
    frames = screen.getvalue().removesuffix("\n").split("\r")[1:]
    assert all(re.fullmatch(r"\[rank 0\] +\d+%\|.*\] *", frame) for frame in frames), frames
    assert ("0/3" in frames[0], "3/3" in frames[-1]) == (True, True)


def test_logs_are_complete_after_a_crash_and_are_never_overwritten(spawn, tmp_path, capfdbinary):
    def work(rank):
        os.write(2, b"\xff\n")
        print("last words", end="")
        announce(tmp_path / str(rank))
        await_file(tmp_path / "0")
        return ctypes.string_at(0) if rank == 1 else time.sleep(1000)

    spawn(lambda rank: print("earlier"), log_dir=tmp_path / "a/b")
    with pytest.raises(pb.WorkerError):
        spawn(work, nprocs=2, log_dir=str(tmp_path / "a/b"))
    first, second = ((tmp_path / f"a/b/rank-{rank}.log").read_bytes() for rank in range(2))
    assert first.startswith(b"earlier\n")
    assert all(words in log for words in (b"\xff\n", b"last words") for log in (first, second))
    assert b"Segmentation fault" in second
    assert capfdbinary.readouterr().out.count(b"last words") == 2


def test_output_follows_the_callers_present_streams(script, tmp_path):
    command = script("""
        import contextlib, io
        if __name__ == "__main__":
            print("before", end=" ")
            spawn(print)
            with contextlib.redirect_stdout(io.StringIO()) as text:
                spawn(lambda rank: os.write(1, "é".encode() + b"\\xff"))
            os.dup2(os.open(HERE / "file", os.O_WRONLY | os.O_CREAT), 1)
            spawn(print, [text.getvalue()])
    """)
    assert run(*command).stdout == "before 0\n"
    assert (tmp_path / "file").read_text() == "0 é\\xff\n"


@pytest.mark.slow
@pytest.mark.parametrize("tagged", [False, True])
def test_breakpoints_take_turns_on_the_terminal_with_the_timeout_paused(script, tagged):
    python, path = script(f"""
        def work(rank):
            secret = rank * 11 + 100
            breakpoint()
            secret += 1
            return secret
        if __name__ == "__main__":
            print("results", spawn(work, nprocs=2, timeout=sys.argv[1], tag_output={tagged}))
    """)
    assert any(debug_for_longer_than(limit, python, path) for limit in GROWING_LIMITS)


def debug_for_longer_than(limit, python, path):
    """Returns whether the job outlasted its timeout."""
    arguments, ranks = [str(path), str(limit)], []
    with pexpect.spawn(python, arguments, encoding="utf-8", timeout=DEADLINE) as terminal:
        try:
            for pause in (limit + 0.5, 0):
                terminal.expect(r"\(Pdb rank (\d)\) ")
                ranks.append(int(terminal.match[1]))
                time.sleep(pause)
                terminal.sendline("next")
                terminal.sendline("p secret")
                terminal.expect(rf"(1\d\d)\r\n\(Pdb rank {ranks[-1]}\) ")
                assert int(terminal.match[1]) in (ranks[-1] * 11 + 100, ranks[-1] * 11 + 101)
                assert f"rank {1 - ranks[-1]}" not in terminal.before
                terminal.sendline("continue")
            terminal.expect_exact("results [101, 112]")
        except pexpect.EOF:
            assert "DEADLINE_EXCEEDED" in terminal.before
            return False
    assert sorted(ranks) == [0, 1]
    return True
