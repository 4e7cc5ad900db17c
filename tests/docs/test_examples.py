"""Runs the demo, and the `sh` and `python` blocks of README.md and docs/.

A page's blocks run in order in one scratch folder that starts with the files of examples/, and
its Python blocks share their names. `localhost:50051` stands for the test server. What cannot
run in a test is fenced as `console` or `text`.
"""

import os
import re
import shutil
import subprocess
import textwrap

import pytest

from launcher import BIN, ROOT

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
# These download a model, and need what long-requirements.txt lists.
LONG_PAGES = {"semantic-search.md"}
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
TIMEOUT = 600


def blocks_of(page):
    """(line, language, code) of each fenced block."""
    text = page.read_text()
    return [
        (text.count("\n", 0, match.start()) + 1, match[2], textwrap.dedent(match[3]))
        for match in BLOCK.finditer(text)
    ]


def case_of(page):
    marks = [pytest.mark.long] if page.name in LONG_PAGES else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES])
def test_page(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True))
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
    monkeypatch.setenv("CLSERVE_SERVER", server.address)
    names = {"__name__": "__main__"}
    skipped = []
    for line, language, text in blocks_of(page):
        place = f"{page.name}:{line}"
        code = text.replace("localhost:50051", server.address)
        assert language not in ("bash", "shell", "py"), f"{place}: fence it sh, python or console"
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
        elif language == "sh" and "grpcurl" in code and not shutil.which("grpcurl"):
            skipped.append(place)
        elif language == "sh":
            shell = ["bash", "-euxo", "pipefail", "-c", code]
            status = subprocess.call(shell, stdin=subprocess.DEVNULL, timeout=TIMEOUT)
            assert status == 0, place
    if skipped:
        pytest.skip(f"grpcurl is not installed: all blocks passed but {', '.join(skipped)}")


def test_demo(tmp_path):
    env = os.environ | {"CLSERVE_BIN_DIR": str(BIN), "TMPDIR": str(tmp_path)}
    out = subprocess.check_output(ROOT / "examples/demo.sh", env=env, text=True, timeout=TIMEOUT)
    assert out.count("computing on") == 4
    assert not list(tmp_path.glob("tmp.*"))
