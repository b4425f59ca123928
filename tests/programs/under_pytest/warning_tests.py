"""These pass if DeprecationWarning and FutureWarning are errors, in workers too."""

import warnings

import pytest

import pjrt_bridge as pb


class OwnWarning(UserWarning):
    pass


def warn(rank, category):
    warnings.warn("old", category, stacklevel=1)


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning])
def test_configured(category):
    with pytest.raises(pb.WorkerError, match=f"{category.__name__}: old"):
        pb.spawn(warn, [category], timeout=120)


@pytest.mark.filterwarnings("ignore:old")
def test_ignored_by_a_mark():
    pb.spawn(warn, [FutureWarning], timeout=120)


@pytest.mark.filterwarnings("error::warning_tests.OwnWarning")
def test_an_error_by_a_mark():
    pb.spawn(warn, [UserWarning], timeout=120)
    with pytest.raises(pb.WorkerError, match="OwnWarning: old"):
        pb.spawn(warn, [OwnWarning], timeout=120)
