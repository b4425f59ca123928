"""Users' own tests of distributed code."""

import json
import re
import shutil
import sys

import pytest

from support.running import PROGRAMS, ROOT, needs, run


@needs("coverage")
@pytest.mark.slow
@pytest.mark.parametrize("preload", ["None", "False"])
def test_asserts_skips_and_coverage(tmp_path, preload):
    shutil.copy(PROGRAMS / "under_pytest/job_tests.py", tmp_path)
    (setting,) = re.findall(
        r"(?s)```toml\n(.*?coverage.*?)```", (ROOT / "docs/recipes.md").read_text()
    )
    (tmp_path / "pyproject.toml").write_text(setting + 'include = ["job_tests.py"]\n')
    coverage = [sys.executable, "-m", "coverage"]
    tests = ["-m", "pytest", "-rs", "-k", preload, "job_tests.py"]
    printed = run(*coverage, "run", *tests, cwd=tmp_path, status=1).stdout
    assert "1 failed, 1 passed, 2 skipped" in printed
    assert "AssertionError: assert [1, 7] == [0, 7]" in printed
    assert all(reason in printed for reason in ("needs more devices", "needs a network"))
    run(*coverage, "combine", cwd=tmp_path)
    report = json.loads(run(*coverage, "json", "-o", "-", cwd=tmp_path).stdout)
    assert report["files"]["job_tests.py"]["missing_lines"] == []
