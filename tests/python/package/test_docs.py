"""The manual's code runs, prints what it says, and its links lead somewhere."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.running import ROOT, run, without_network

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE = [page for page in PAGES if re.search("(?m)^```(python|sh)$", page.read_text())]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
@pytest.mark.slow
def test_code_blocks(page, tmp_path):
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": ""}
    printed, compared = None, 0
    for language, code in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text()):
        named = re.match(r"(?:#|//) (\w+\.\w+)\n", code)
        file = tmp_path / (
            named[1] if named else "CMakeLists.txt" if language == "cmake" else "block"
        )
        file.write_text(code)
        if language == "python":
            prefix = without_network() if "import jax" in code else []  # It may load libtpu.
            printed = run(*prefix, sys.executable, file, cwd=tmp_path, env=env).stdout
        elif language == "sh":
            compared += bool(
                run("bash", "-e", "-o", "pipefail", file, cwd=tmp_path, env=env).stdout
            )
        elif language == "text":
            assert printed == code
            compared += 1
    assert compared


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text())
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings),
        ]
