"""Users' own tests of distributed code."""

import json
import pickle
import re
import shutil
import sys
import warnings

import pytest

from pjrt_bridge import _frameworks
from support.running import PROGRAMS, ROOT, answer, needs, run, write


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


@pytest.mark.slow
def test_warning_filters_reach_workers(tmp_path):
    shutil.copy(PROGRAMS / "under_pytest/warning_tests.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nfilterwarnings = error::FutureWarning\n")
    flags = ["-W", "error::DeprecationWarning"]
    done = run(sys.executable, "-m", "pytest", *flags, "warning_tests.py", cwd=tmp_path)
    assert "4 passed" in done.stdout


def test_a_worker_takes_each_calls_filters_and_imports_nothing_for_them(tmp_path, monkeypatch):
    write(tmp_path / "its_warnings.py", "class Old(Warning): pass\nclass Older(Old): pass")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lenient = _frameworks.call_settings()
        warnings.filterwarnings(
            "error", "go", type("Old", (Warning,), {"__module__": "its_warnings"})
        )
        strict = _frameworks.call_settings()
        assert lenient != strict == _frameworks.call_settings()
    with monkeypatch.context() as patch:
        patch.delenv("PYTEST_CURRENT_TEST")
        outside = _frameworks.call_settings()
    code = f"""
        import pickle, warnings
        from pjrt_bridge import _frameworks
        own, seen = [*warnings.filters], []
        for settings in pickle.loads({pickle.dumps([strict, lenient, strict, outside])}):
            _frameworks.apply_call_settings(settings)
            seen = seen or ["its_warnings" in sys.modules or "pytest" in sys.modules]
            import its_warnings
            try:
                warnings.warn("other", its_warnings.Older), warnings.warn("go", UserWarning)
                seen.append(warnings.warn("gone", its_warnings.Older))
            except Warning as error:
                seen.append(str(error))
        print((seen, warnings.filters == own))
    """
    assert answer(code, cwd=tmp_path) == ([False, "gone", None, "gone", None], True)
