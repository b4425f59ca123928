"""Functions from wherever people write them, and values of any size."""

import ast
import re
import sys
import threading

import numpy as np
import pytest

import pjrt_bridge as pb
from support.running import PROGRAMS, answer, needs, run, write

PROGRAM = (PROGRAMS / "callers/any_main.py").read_text()


@pytest.mark.parametrize(
    "how",
    [["pack/job.py"], ["-m", "pack.job"], ["-m", "pack"], ["-c", PROGRAM], ["-"]],
    ids=lambda how: how[-1][:8],
)
@pytest.mark.slow
def test_functions_and_classes_of_any_main(preload, tmp_path, how):
    for name in ("job", "__main__"):
        write(tmp_path / f"pack/{name}.py", PROGRAM)
    printed = run(sys.executable, *how, preload, cwd=tmp_path, input=PROGRAM).stdout
    assert ast.literal_eval(printed) == [(True, True, True)] * 2


def test_a_returned_object_leaves_the_callers_class_alone(preload):
    code = f"""
        class Model:
            def rate(self):
                return RATE
        RATE = 0.1
        (model,) = pb.spawn(lambda rank: Model(), preload={preload})
        RATE = 0.5
        print((type(model) is Model, Model().rate()))
    """
    assert answer(code) == (True, 0.5)


def test_a_notebooks_definitions_can_be_pickled_again_in_a_worker():
    cell = (PROGRAMS / "by_value/cell.py").read_text()
    assert run(sys.executable, "-c", cell).stdout == "[True, True]\n"


def test_a_package_that_has_left_the_path_travels_whole():
    assert run(sys.executable, PROGRAMS / "by_value/from_a_hub.py").stdout == "7 True\n"


def test_a_variable_with_two_values_in_a_worker_gets_a_warning():
    done = run(sys.executable, PROGRAMS / "by_value/two_values.py")
    assert done.stdout == "[0.1] [(0.5, 6, 0.1)]\n"
    assert re.findall(r"Warning: (\w+) has two values", done.stderr) == ["CONFIG", "RATE"]


def square(rank):
    return rank**2


def test_a_function_of_a_test_module(spawn):
    assert spawn(square, nprocs=3) == [0, 1, 4]


def test_a_module_loaded_by_its_path(preload, tmp_path):
    code = f"""
        import importlib.util
        spec = importlib.util.spec_from_file_location("elsewhere", sys.argv[1])
        sys.modules["elsewhere"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        print(pb.spawn(module.work, preload={preload}))
    """
    assert answer(code, write(tmp_path / "file.py", "BASE = 7\ndef work(rank): return BASE")) == [7]


@needs("ipykernel")
@pytest.mark.slow
def test_a_notebook_cell_runs_and_shows_its_workers_output(preload):
    cell = f"""
import sys, pjrt_bridge as pb
def work(rank):
    print("out", rank); print("err", rank, file=sys.stderr)
    return 1 // (1 - rank * failing)
failing = 0
print(pb.spawn(work, nprocs=2, preload={preload}))
failing = 1
pb.spawn(work, nprocs=2, preload={preload})
"""
    from jupyter_client.manager import start_new_kernel

    manager, kernel = start_new_kernel(startup_timeout=120)
    shown = []
    try:
        reply = kernel.execute_interactive(
            cell, timeout=120, output_hook=lambda m: shown.append(m["content"])
        )
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    out, err = (
        "".join(m["text"] for m in shown if m.get("name") == name) for name in ("stdout", "stderr")
    )
    assert sorted(out.splitlines()[:3]) == ["[1, 1]", "out 0", "out 1"]
    assert set(err.splitlines()) == {"err 0", "err 1"}
    assert "return 1 // (1 - rank * failing)" in reply["content"]["evalue"]


def test_a_missing_main_guard_is_one_error(script):
    done = run(*script("spawn(abs, nprocs=3)"), status=1)
    assert done.stderr.count('if __name__ == "__main__":') == done.stderr.count("Traceback") == 1


def test_what_cannot_be_pickled_is_named_before_any_process_starts(spawn, monkeypatch):
    monkeypatch.setattr(
        "pjrt_bridge._launcher.template.caller.cache.running", lambda *args: pytest.fail("launched")
    )
    lock = threading.Lock()
    with pytest.raises(pb.InvalidArgumentError, match=r"args\[1\]\['guard'\], a lock"):
        spawn(print, (1, {"fine": 2, "guard": lock}))
    with pytest.raises(pb.InvalidArgumentError, match="<lambda>'s variable lock, a lock"):
        spawn(lambda rank: lock)
    with pytest.raises(pb.InvalidArgumentError, match=r"args\[0\], a Device"):
        spawn(print, [pb.device()])


def test_a_result_that_cannot_travel_is_an_error(spawn):
    class Fragile:
        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(pb.WorkerError, match=r"the result\[0\], a generator"):
        spawn(lambda rank: [(n for n in [])])
    with pytest.raises(pb.Error, match="unpickle the result of rank 0"):
        spawn(lambda rank: Fragile())


@pytest.mark.slow
def test_a_gigabyte_each_way(spawn):
    def bump(rank, array):
        array[-1] += 1
        return array

    array = np.arange(2**27, dtype=np.float64)
    (result,) = spawn(bump, [array])
    assert result[-1] == array[-1] + 1
    assert np.array_equal(result[:-1], array[:-1])


@needs("torch")
@pytest.mark.slow
def test_tensors_travel_by_value_and_outlive_their_worker(script):
    command = script("""
        import resource, torch
        def work(rank, rows, model):
            rows[0] += 1
            return rows, [torch.full((2,), n) for n in range(3000)], model, model(rows[1][:2]).sum()
        if __name__ == "__main__":
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            rows = list(torch.zeros(3000, 1000))  # Views of 12 MB, which must not travel once each.
            back, small, model, loss = spawn(work, (rows, torch.nn.Linear(2, 1)), 2)[1]
            print(rows[0].sum().item(), back[0].sum().item(), sum(small).tolist(), loss == model.bias[0])
    """)
    assert run(*command).stdout == "0.0 1000.0 [4498500, 4498500] tensor(True)\n"
