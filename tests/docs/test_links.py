"""Checks that links in the manual, and paths of its pages in the code, lead somewhere."""

import re
import subprocess

import pytest

from launcher import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCED = re.compile(r"^( *)```.*?^\1```$", re.MULTILINE | re.DOTALL)


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """The anchors that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def test_pages_that_the_code_cites():
    search = ["grep", "-rhoIE", "--exclude-dir=build*", "--exclude-dir=.*", r"\bdocs/[a-z/-]+\.md"]
    cited = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    assert not [path for path in cited if not (ROOT / path).exists()]
