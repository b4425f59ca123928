"""accelerate in workers, which needs no integration."""

import pytest

from support.running import answer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("preload", [None, False], ids=["template", "fresh"])
def test_workers_that_would_each_train_alone_are_warned(preload):
    code = f"""
        def work(rank, cpu):
            import warnings
            from accelerate import Accelerator
            with warnings.catch_warnings(record=True) as caught:
                accelerator = Accelerator(cpu=cpu)
            accelerator.end_training()
            return sum("a model of its own" in str(each.message) for each in caught)
        cases = [(2, False), (2, True), (1, False)]
        print([pb.spawn(work, [cpu], n, accelerator="cpu", preload={preload}) for n, cpu in cases])
    """
    assert answer(code) == [[1, 1], [0, 0], [0]]
