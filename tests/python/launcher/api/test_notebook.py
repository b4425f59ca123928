"""Groups and `%%ranks` in a real kernel."""

import json

import pytest

from support.notebook import notebook
from support.running import ROOT, is_running, needs, wait_until, write

pytestmark = [needs("ipykernel"), pytest.mark.slow]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def book(directory):
    with notebook(directory) as book:
        opening = "%load_ext pjrt_bridge\nimport time, pjrt_bridge as pb\n"
        assert not book.run(opening + "group = pb.Group(3, accelerator='cpu')").error
        assert not book.run(
            "%%ranks group\nimport time, pjrt_bridge as pb\nrank = pb.global_ordinal()"
        ).error
        yield book


def test_the_last_expression_is_shown_once_for_equal_values(book):
    assert book.run("%%ranks group\nrank % 2").shown == ["[ranks 0, 2] 0", "[rank 1] 1"]
    assert book.run("%%ranks  group 1, 2 # some\n'a'\n").shown == ["[ranks 1, 2] 'a'"]
    assert book.run("%%ranks group\nrank or None").shown == ["[rank 1] 1", "[rank 2] 2"]
    assert book.run("%%ranks group\nrank;").shown == []
    alike_in_print = "%%ranks group\nimport numpy\nnumpy.array([1 + (rank == 2) * 1e-12])"
    assert book.run(alike_in_print).shown == ["[ranks 0, 1] array([1.])", "[rank 2] array([1.])"]
    assert "nothing is not a pjrt_bridge.Group" in book.run("%%ranks nothing\n1").error


def test_cells_and_functions_share_the_state(book):
    book.run("%%ranks group\nclass Net:\n    size = rank\nnet = Net()")
    assert book.run(
        "%%ranks group 2\nimport pickle\npickle.loads(pickle.dumps(net)).size"
    ).shown == ["[rank 2] 2"]
    assert book.run("[net.size for net in group.run(lambda rank: pb.state()['net'])]").shown == [
        "[0, 1, 2]"
    ]


def test_what_was_edited_runs_as_edited(book, directory):
    book.run("def work(rank): return helper() + Thing.size")
    for value in (1, 2):
        book.run(f"def helper(): return {value}\nclass Thing: size = {value * 10}")
        assert book.run("group.run(work, ranks=0)").shown == [f"[{value * 11}]"]
    write(directory / "own.py", "def work(rank): return 1")
    assert book.run(
        "%load_ext autoreload\n%autoreload 2\nimport own\ngroup.run(own.work, ranks=0)"
    ).shown == ["[1]"]
    write(directory / "own.py", "def work(rank): return 22")
    assert book.run("group.run(own.work, ranks=0)").shown == ["[22]"]
    book.run("%autoreload 0")


def test_output_reaches_the_cell_that_made_the_call(book):
    first = book.run(
        "future = group.submit(lambda rank: time.sleep(0.5) or print('early'), ranks=0)"
    )
    second = book.run("group.run(lambda rank: print('late', end=''), ranks=1);")
    assert (book.printed[first.id], second.printed) == ("early\n", "late")


def test_a_traceback_has_the_users_frames_and_none_of_ours(book):
    for code in (
        "%%ranks group\nx = 1\nx / (rank - 1)",
        "pb.spawn(lambda rank: 1 / (rank - 1), nprocs=2)",
    ):
        error = book.run(code).error
        assert "/ (rank - 1)" in error
        assert "ZeroDivisionError" in error
        assert "pjrt_bridge/" not in error
        assert len(error.splitlines()) < 20, error


def test_an_interrupt_keeps_the_workers(book):
    code = "%%ranks group\nkept = rank\npb.barrier()\nrank or print('now')\ntime.sleep(1000)"
    error = book.run(code, meanwhile=lambda text: book.manager.interrupt_kernel()).error
    assert "KeyboardInterrupt" in error
    assert "call_queue" not in error
    assert len(book.run("%%ranks group\nkept").shown) == 3


def test_running_the_cell_again_ends_the_old_group(book):
    (pids,) = book.run("other = pb.Group(1, accelerator='cpu')\nother.pids()").shown
    book.run("other = pb.Group(1, accelerator='cpu')")
    wait_until(lambda: not is_running(*json.loads(pids)))


@needs("torch")
def test_the_example(tmp_path):
    cells = json.loads((ROOT / "examples/notebook.ipynb").read_text())["cells"]
    with notebook(tmp_path) as book:
        ran = [book.run("".join(cell["source"])) for cell in cells if cell["cell_type"] == "code"]
    assert [bool(cell.error) for cell in ran] == [False, False, True, False, False]
    assert "a bad batch" in ran[2].error
    assert [cell.shown for cell in ran[3:]] == [["[ranks 0, 1] 3.0"], ["['weight', 'bias']"]]
