"""The real ROCm plugin, as far as it goes without ROCm or a chip."""

import json

import pytest

import pjrt_bridge as pb
from support import stand_in_rocm
from support.running import COMMAND, answer, run

PLUGIN = pb.discover()["rocm"].plugin
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(PLUGIN is None, reason="the ROCm plugin is not installed"),
    pytest.mark.skipif(stand_in_rocm.REAL.exists(), reason="this host has the real ROCm"),
]
ATTEMPT = """
    def attempt(rank=0, **options):
        try:
            pb.init(options=options)
        except pb.Error as error:
            return error.message
"""


@pytest.fixture(scope="module")
def with_stand_ins(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rocm")
    stand_in_rocm.build(PLUGIN, directory)
    return {"LD_LIBRARY_PATH": str(directory)}


def test_without_rocm_the_doctor_names_the_missing_library(host):
    host.amd_gpus(2)
    report = json.loads(run(COMMAND, "doctor", "--accelerator", "gpu", "--json", status=1).stdout)
    found = report["accelerators"]["rocm"]
    assert any(library in found["problem"] for library in stand_in_rocm.libraries_of(PLUGIN))
    assert "brings none of ROCm's libraries" in found["hint"]


def test_it_takes_each_workers_options_and_goes_on_to_look_for_gpus(host, with_stand_ins):
    host.amd_gpus(2)
    code = f"{ATTEMPT}\n    print([*pb.spawn(attempt), attempt(platform_name='OTHER'), attempt(typo=1)])"
    *ours, other_platform, typo = answer(code, env=with_stand_ins)
    assert ["No visible GPU devices" in message for message in ours] == [True, True]
    assert ("OTHER" in other_platform.upper(), "typo" in typo) == (True, True)
