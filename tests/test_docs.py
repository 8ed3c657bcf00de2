"""The manual: its code runs, its links lead somewhere, and its reference is current."""

import re
import sys
import types
from urllib.parse import unquote

import pytest

import burngen as bg
from docs import make_api
from tests.codegen.project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"""(?:\]\(|(?:src|srcset|href)=")(?!\w+:)([^\s)"#]*)(?:#([^\s)"]+))?""")


def script(page):
    """The page's `python` blocks, each on its own lines, so that a traceback names the page's."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block[2] == "python":
            code += "\n" * (text.count("\n", 0, block.start(3)) - code.count("\n"))
            code += re.sub(f"(?m)^{block[1]}", "", block[3])
    return code


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The names that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {*names, *(f"{name}-{n}" for name in names for n in range(1, names.count(name)))}


@pytest.mark.parametrize("page", [*filter(script, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    code = script(page)
    for package in ("jax", "optax"):
        if re.search(rf'^(import|from) {package}\b|"{package}[":]', code, re.MULTILINE):
            pytest.importorskip(package)
    main = types.ModuleType(f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, main.__name__, main)
    monkeypatch.chdir(tmp_path)
    default = bg.default_device()
    bg.seed(0)
    try:
        exec(compile(code, page, "exec", dont_inherit=True), vars(main))
    finally:
        bg.set_backend(default)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    broken = []
    for path, anchor in LINK.findall(re.sub(r"`[^`]*`", "", prose(page))):
        target = page.parent / unquote(path) if path else page
        found = target.exists()
        if found and anchor and target.suffix == ".md":
            found = anchor in anchors(target)
        if not found:
            broken.append(f"{path}#{anchor}".rstrip("#"))
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/(.*?)\)", prose(ROOT / "README.md").partition("## Manual")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_paths_in_the_guide_for_contributors_exist():
    text = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    paths = re.findall(r"(?<![\w./])(?!burngen/_)\w+/[\w./]*", text)
    lost = [x for x in paths if not any((top / x).exists() for top in (ROOT, ROOT / "burngen"))]
    assert paths and lost == []


def test_the_reference_is_current():
    is_current = make_api.PAGE.read_text(encoding="utf-8") == make_api.page()
    assert is_current, "docs/api.md is stale: run `make generate`"
