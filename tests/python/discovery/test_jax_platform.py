"""What keeps JAX on a launch's accelerator, without JAX itself."""

import os

import pytest

import pjrt_bridge as pb
from pjrt_bridge._doctor import jax_plugin
from support.running import write


@pytest.mark.parametrize(
    ("accelerator", "platform"),
    [("cuda", "cuda"), ("rocm", "rocm"), ("xpu", "oneapi"), ("tpu", "tpu")],
)
def test_workers_are_told_the_platform_unless_the_user_has_said(host, accelerator, platform):
    host.gpus(1).amd_gpus(1).intel_gpu("0000:03:00.0").tpus("v5e", 1)
    seen = [
        pb.spawn(lambda rank: os.environ["JAX_PLATFORMS"], accelerator=accelerator, env=env)
        for env in ({}, {"JAX_PLATFORMS": ""}, {"JAX_PLATFORMS": "cpu"})
    ]
    assert seen == [[f"{platform},cpu"], [f"{platform},cpu"], ["cpu"]]


@pytest.mark.parametrize(
    ("installed", "words"),
    [
        ({"jaxlib": "7.1"}, "jax-acme-plugin (not installed)"),
        ({"jaxlib": "7.0", "jax_acme_plugin": "7.1"}, "jaxlib (7.0), jax-acme-plugin (7.1)"),
        ({"jaxlib": "7.1", "jax_acme_plugin": "7.1"}, "are 7.1 too"),
    ],
)
def test_the_doctor_says_whether_jax_fits_the_plugin(tmp_path, monkeypatch, installed, words):
    for name, version in installed.items():
        metadata = f"Name: {name}\nVersion: {version}"
        write(tmp_path / f"{name}-{version}.dist-info/METADATA", metadata)
    monkeypatch.syspath_prepend(tmp_path)
    assert words in jax_plugin.fit("jax-acme-pjrt", "7.1")
    assert jax_plugin.fit("libtpu", "7.1") == ""
