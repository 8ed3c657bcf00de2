"""The commands in the pages on porting print what the pages show."""

import sys
import types

from burngen import Tensor
from tests.codegen.project import ROOT
from tests.support import assert_close
from tests.test_docs import FENCE, script


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return [block[3] for block in FENCE.finditer(text) if block[2] == language]


def assert_consoles_hold(run, page, count, status=0, start="$"):
    consoles = [block for block in blocks(page, "console") if block.startswith(start)]
    assert len(consoles) == count
    for console in consoles:
        command, _, expected = console.partition("\n")
        assert run(*command.removeprefix("$ burngen ").split(), status=status).out == expected


def test_the_port_gives_the_originals_outputs(run, backend, monkeypatch):
    page, main = ROOT / "docs" / "porting.md", types.ModuleType("walk_through")
    monkeypatch.setitem(sys.modules, main.__name__, main)
    exec(compile(script(page), page, "exec", dont_inherit=True), vars(main))
    assert_consoles_hold(run, page, 2)

    config = main.ModelConfig.load("tiny.bpk")
    assert (config.layers, config.epsilon) == (3, 1e-3)
    model = config.init().load_file("tiny.bpk")
    assert_close(model(Tensor(main.tokens)), main.reference["head"])


def test_the_example_of_check(run, tmp_path):
    page = ROOT / "docs" / "codegen.md"
    (tmp_path / "net.py").write_text(*blocks(page, "py"))
    assert_consoles_hold(run, page, 1, status=1, start="$ burngen check")
