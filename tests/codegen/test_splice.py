"""The text of a copy: everything that the author wrote stays, and linters stay content."""

import difflib
import io
import json
import tokenize

import pytest

import burngen as bg
from tests.codegen.project import NET, burngen, generate_source, imported, python

ORIGINAL = '''\
"""Caf\xe9."""
import   burngen as bg  # odd spacing
\x0c
TEXT = """
class Fake:
    # burngen: generated for Fake
"""
try: pass
except  ValueError  : pass
@bg.module
class Net( bg.Module ):
    weight : bg.Param   # trailing
    rest: \\
  "list[bg.Param]"

    def forward(self, x):
        return x
        # in the method
    # in the class

# outside
def make():
    @bg.module
    class Inner:
        size: int
    return Inner
@bg.module
class Last:
    size: int = 1
'''
FORMS = {
    "plain": ORIGINAL.encode(),
    "crlf": ORIGINAL.replace("\n", "\r\n").encode(),
    "cr": ORIGINAL.replace("\n", "\r").encode(),
    "mixed line ends": ORIGINAL.replace(":\n", ":\r\n").encode(),
    "tabs": ORIGINAL.replace("    ", "\t").encode(),
    "two spaces": ORIGINAL.replace("    ", "  ").encode(),
    "bom": ORIGINAL.encode("utf-8-sig"),
    "cookie": ("#!/usr/bin/env python\n# -*- coding: latin-1 -*-\n" + ORIGINAL).encode("latin-1"),
    "no last line end": ORIGINAL.rstrip().encode(),
}


def lines(data):
    encoding, _ = tokenize.detect_encoding(io.BytesIO(data.replace(b"\r", b"\n")).readline)
    return encoding, data.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)


@pytest.mark.parametrize("form", FORMS)
def test_lines_are_only_added(project, form):
    project.write({"model.py": FORMS[form]})
    project.gen("model.py")
    data = project.read("generated/model.py")
    whole = FORMS[form] + b"\n" * (form == "no last line end")
    (encoding, before), (new_encoding, after) = lines(whole), lines(data)
    changes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    assert {change[0] for change in changes} == {"equal", "insert"}
    assert new_encoding == encoding
    assert {line[len(line.rstrip()) :] for line in after} == {
        line[len(line.rstrip()) :] for line in before
    }
    assert data.index(b"# in the class") < data.index(b"generated for Net") < data.index(b"outside")
    assert generate_source(project.root / "model.py") == data.decode(encoding)
    with imported(project.root / "generated", "model") as copy:
        assert copy.__doc__ == "Caf\xe9."
        assert copy.Net(bg.Param([1.0]), [bg.Param([2.0, 3.0])]).num_params() == 3
        assert copy.make().visit.__wrapped__.__code__.co_filename == copy.__file__
    project.gen("generated/model.py", "-o", "again")
    assert project.read("again/model.py") == data


def test_new_lines_are_indented_like_the_class(project):
    project.write({"model.py": NET.replace("    ", "\t")})
    assert "\n\t\tself.weight.visit(visitor)\n" in generate_source(project.root / "model.py")


def test_a_copy_with_new_fields_is_generated_afresh(project):
    project.write({"model.py": NET})
    grown = generate_source(project.root / "model.py").replace("Param\n", "Param\n    size: int\n")
    project.write({"grown.py": grown, "model.py": NET + "    size: int\n"})
    assert generate_source(project.root / "grown.py") == generate_source(project.root / "model.py")


def test_errors_in_a_copy_have_the_copys_line_numbers(project):
    project.write({"model.py": NET})
    text = generate_source(project.root / "model.py")
    project.write({"a.py": text + "@module\nclass Bad(Gone): ...\n", "b.py": text[:-15]})
    assert burngen("show", "a.py").err.startswith(f"a.py:{text.count(chr(10)) + 2}: cannot resolve")
    assert "lack their closing `# burngen: end`" in burngen("show", "b.py").err


IMPORTS = [
    "from burngen import module\n",
    "import burngen as bg\n",
    "from burngen import Module, module\nfrom burngen.nn import Linear\n",
    "import burngen as bg\nfrom burngen import seed\n",
    "from burngen import module\nfrom burngen import nn as layers\nfrom burngen import seed as s\n",
    "import os\n\nimport burngen as bg\nimport numpy\nfrom attrs import a\nfrom jax import b\n",
    "import numpy as np\nfrom burngen import (\n    Module,\n    module,\n)\n\nfrom . import x\n",
    '"""Doc."""\n\nfrom __future__ import annotations\n\nfrom burngen.derive import module\n',
    "import numpy as np\n\n# Why.\nfrom burngen import module\n",
    "import burngen as bg\n\n# Why.\nfrom attrs import a\n",
    "import os\n\nfrom base import module\n",
    "import numpy as np\n\nfrom base import module\n",
    '"""Doc."""\n\nfrom .base import module\n',
    "import sys\n\nsys.exit = None\n\nfrom burngen import module  # noqa: E402\n",
    "try:\n    from burngen import module\nexcept ImportError:\n    raise SystemExit from None\n",
]


def test_sorted_imports_stay_sorted(project):
    pytest.importorskip("ruff")
    project.write({"base.py": "from burngen import module\n"})
    for number, head in enumerate(IMPORTS):
        decorator = "bg.module" if "as bg" in head else "module"
        project.write({f"m{number}.py": f"{head}\n\n@{decorator}\nclass Net:\n    size: int\n"})
    paths = sorted(project.root.glob("m*.py"))

    def complaints():
        checked = python("-m", "ruff", "check", "--select=I,E,W", "--output-format=json", *paths)
        formatted = python("-m", "ruff", "format", "--diff", *paths)
        return [
            (one["filename"], one["code"]) for one in json.loads(checked.stdout)
        ], formatted.stdout

    assert complaints() == ([], "")
    for path in paths:
        path.write_text(generate_source(path))
        assert "def visit" in path.read_text()
    assert complaints() == ([], "")
