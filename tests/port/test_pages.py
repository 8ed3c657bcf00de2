"""The README's three versions of one class are real, and so are the manual's commands."""

import re
import shlex
import sys

from burngen.cli import main
from tests.codegen.project import ROOT
from tests.porting.test_pages import blocks


def test_the_readme_shows_what_the_commands_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    page = ROOT / "README.md"
    _, original, ported = blocks(page, "py")
    (tmp_path / "net.py").write_text(f"import torch\nfrom torch import nn\n\n\n{original}")
    commands = next(block for block in blocks(page, "sh") if "burngen port net.py" in block)
    for command in commands.splitlines():
        assert main(shlex.split(command, comments=True)[1:]) == 0
    assert ported in (tmp_path / "model.py").read_text()
    pieces = re.split(r" *// `new`.*\n", *blocks(page, "rust"))
    written = (tmp_path / "crates/gated/src/lib.rs").read_text()
    assert len(pieces) == 2 and re.search(".*".join(map(re.escape, pieces)), written, re.S)


def test_the_manuals_draft_is_real(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    page = ROOT / "docs" / "porting.md"
    (original,), (console, draft) = blocks(page, "py"), blocks(page, "text")
    (tmp_path / "spectral.py").write_text(original)
    command, _, said = console.partition("\n")
    assert main(shlex.split(command)[2:]) == 1
    assert capsys.readouterr().err == said
    assert draft in (tmp_path / "model.py").read_text()
