"""Each way to install works outside the checkout, in an empty environment, without torch."""

import os
import shutil
import sys
import warnings
from pathlib import Path

import pytest

from support.running import ROOT, run

pytestmark = pytest.mark.timeout(1500)
BUILD_SECONDS = 1200
# These builds test packaging, so they need not be optimised.
QUICK = {"SKBUILD_CMAKE_BUILD_TYPE": "None", "PYTHONPATH": ""}


def interpreter(version):
    """Falls back to the running one, so that every way to install is tested on any machine."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in [
        *pyenv.glob(f"versions/{version}.*/bin/python"),
        shutil.which(f"python{version}"),
    ]:
        if candidate and run(candidate, "-c", "import ensurepip", status=None).returncode == 0:
            return candidate
    warnings.warn(f"Python {version} is not installed, so it is not tested", stacklevel=1)
    return sys.executable


def install_and_use(python, requirement, directory):
    run(python, "-m", "venv", directory / "venv")
    bin_ = directory / "venv/bin"
    run(bin_ / "pip", "install", requirement, env=QUICK, cwd=directory, timeout=BUILD_SECONDS)
    assert "torch" not in run(bin_ / "pip", "list", env=QUICK).stdout
    assert (
        "cpu: ok" in run(bin_ / "pjrt-bridge", "doctor", "--accelerator", "cpu", env=QUICK).stdout
    )
    example = shutil.copy(ROOT / "examples/all_reduce.py", directory)
    return run(bin_ / "python", example, env=QUICK, cwd=directory).stdout


def test_the_wheel(tmp_path):
    (wheel,) = ROOT.glob("build/dist/*.whl")  # `make install` built it.
    assert install_and_use(sys.executable, wheel, tmp_path) == "[6.0, 10.0]\n"


def test_the_sdist_on_the_oldest_python(tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    assert install_and_use(interpreter("3.10"), sdist, tmp_path) == "[6.0, 10.0]\n"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_a_git_url_on_the_newest_python(tmp_path):
    assert install_and_use(interpreter("3.13"), f"git+file://{ROOT}", tmp_path) == "[6.0, 10.0]\n"
