"""`burngen gen --in-place`: atomic, idempotent, and undone to the byte by `--remove`."""

import os
import re
import sys
from unittest import mock

import pytest

import burngen as bg
from burngen.errors import DefinitionError
from tests.codegen.project import HEAD, NET, ROOT, burngen, generate_source, imported, python
from tests.codegen.test_splice import FORMS, IMPORTS, ORIGINAL

ONE_LINE = HEAD + "@module\nclass Net(Module):{}weight: Param  # why"
OTHERS = {
    "one line": ONE_LINE.format(" ") + "\n\n# Below.\nx = 1\n",
    "one line, no gap, no line end": ONE_LINE.format(""),
    "one line, tab": ONE_LINE.format("\t ") + "\r\n",
    "blank lines at the end": NET + "\n  \n\n",
    "cr beside lf": NET.replace("Param\n", "Param\r") + "x = 1",
    "own import": NET.replace("\n", "\nfrom burngen import runtime as _bg\n", 1),
    "inner class last": NET + "    @module\n    class Inner:\n        size: int",
    "markers in a string": NET
    + 'x = """\nfrom burngen import runtime as _bg  # burngen: added\n"""',
}
FILES = {
    **FORMS,
    **{name: text.encode() for name, text in OTHERS.items()},
    "shift-jis": ("# coding: shift_jis\r\n" + ORIGINAL.replace("\xe9", "表")).encode("shift_jis"),
}


@pytest.mark.parametrize("form", FILES)
def test_there_and_back(project, form):
    project.write({"model.py": FILES[form]})
    assert burngen("gen", "--in-place", "--check", "model.py").status == 1
    assert project.gen("--in-place", "model.py").out == "1 changed, 0 unchanged\n"
    written = project.tree()
    with imported(project.root, "model") as model:
        assert model.Net.visit.__wrapped__.__code__.co_filename == model.__file__
    assert project.gen("--in-place", ".").out == "0 changed, 1 unchanged\n"
    project.gen("--in-place", "--check", "model.py")
    assert burngen("gen", "--remove", "--check", "model.py").status == 1
    assert project.tree() == written
    project.gen("--in-place", "--remove", "model.py")
    assert project.tree() == {"model.py": FILES[form]}
    assert project.gen("--remove", "model.py").out == "0 changed, 1 unchanged\n"


def test_every_place_for_the_import_suits_ruff_and_is_undone(project):
    pytest.importorskip("ruff")
    project.write({"base.py": "from burngen import module\n"})
    for number, head in enumerate(IMPORTS):
        decorator = "bg.module" if "as bg" in head else "module"
        project.write({f"m{number}.py": f"{head}\n\n@{decorator}\nclass Net:\n    size: int\n"})
    before = project.tree()
    assert project.gen("--in-place", ".").out == f"{len(IMPORTS)} changed, 1 unchanged\n"
    for command in (["check", "--select=I,E,W"], ["format", "--diff"]):
        result = python("-m", "ruff", *command, "--no-cache", ".")
        assert result.returncode == 0, result.stdout
    project.gen("--remove", ".")
    assert project.tree() == before


def edit(project, old, new):
    text = project.read("model.py").decode()
    assert old in text
    project.write({"model.py": text.replace(old, new).encode()})


def test_the_authors_changes_outside_the_block_are_kept(project):
    project.write({"model.py": ONE_LINE.format(" ") + "\n"})
    project.gen("--in-place", "model.py")
    project.write({"model.py": project.read("model.py") + b"    bias: Param\n"})
    stale = burngen("gen", "--in-place", "--check", "model.py")
    assert stale.status == 1
    assert stale.err.startswith("model.py:6: stale")
    edit(project, "\n", "\r\n")  # As git may do.
    project.gen("--in-place", "model.py")
    with imported(project.root, "model") as model:
        assert model.Net(bg.Param([1.0]), bg.Param([1.0, 2.0])).num_params() == 3
    project.gen("--remove", "model.py")
    expected = ONE_LINE.format("\n    ") + "\n    bias: Param\n"
    assert project.read("model.py").decode() == expected.replace("\n", "\r\n")


def test_a_class_that_is_no_longer_decorated_loses_its_block(project):
    project.write({"model.py": NET})
    project.gen("--in-place", "model.py")
    edit(project, "@module\n", "")
    project.gen("--in-place", "model.py")
    assert project.read("model.py").decode() == NET.replace("@module\n", "")


@pytest.mark.parametrize(
    "new", ["self.weight.visit(visitor); print()", "self.weight.visit(visitor)  # !"]
)
def test_a_block_that_was_edited_by_hand_is_not_lost(project, new):
    project.write({"model.py": NET})
    project.gen("--in-place", "model.py")
    edit(project, "self.weight.visit(visitor)", new)
    project.write({"another.py": NET})
    before = project.tree()
    for flags, status in (("--in-place", 2), ("--remove", 2), ("--in-place --check", 1), ("", 2)):
        result = burngen("gen", *flags.split(), "another.py", "model.py")
        assert result.status == status
        assert "model.py:9: the generated members of Net were edited by hand" in result.err
    assert project.tree() == before


def test_a_field_renamed_throughout_is_no_edit(project):
    project.write({"model.py": NET})
    project.gen("--in-place", "model.py")
    edit(project, "weight", "height")
    project.gen("--in-place", "model.py")
    project.gen("--remove", "model.py")
    assert project.read("model.py").decode() == NET.replace("weight", "height")


def test_a_deleted_method_is_not_left_to_a_base_with_fewer_fields(project):
    own = "    def visit(self, visitor): ...\n"
    project.write({"model.py": f"{NET}@module\nclass Wider(Net):\n    bias: Param\n{own}"})
    project.gen("--in-place", "model.py")
    edit(project, own, "")
    with imported(project.root, "model") as model:
        assert model.Wider(bg.Param(1.0), bg.Param(2.0)).num_params() == 2


@pytest.mark.parametrize("keeps_block", [True, False])
def test_a_member_that_the_author_took_over_must_lose_its_decorator(project, keeps_block):
    own = "    @_bg.visiting\n    def visit(self, visitor):\n        pass\n"
    project.write({"model.py": f"from burngen import runtime as _bg\n{NET}{own}"})
    if keeps_block:
        project.gen("--in-place", "model.py")
    message = r"Net\.visit is your own.*Remove the line with @_bg"
    with pytest.raises(DefinitionError, match=message), imported(project.root, "model"):
        pass


def test_a_member_that_the_author_took_over_keeps_its_import(project):
    project.write({"model.py": NET})
    project.gen("--in-place", "model.py")
    own = "    def visit(self, visitor):\n        _bg.visit_field(self, 'weight', visitor)\n"
    edit(project, "    weight: Param\n", f"    weight: Param\n\n{own}")
    project.gen("--in-place", "model.py")
    assert project.read("model.py").count(b"def visit") == 1
    project.gen("--remove", "model.py")
    with imported(project.root, "model") as model:
        assert model.Net(bg.Param([1.0, 2.0])).num_params() == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x = 1\ndef (", "z.py:2: syntax error"),
        (NET.encode() + b"    # burngen: generated for Net\n", "z.py:7: these generated members"),
        (b"# coding: cp932\n# \x87\x90\n" + NET.encode(), "z.py:1: writing this file as cp932"),
    ],
    ids=["syntax", "unclosed", "two spellings of a character"],
)
def test_one_bad_file_stops_all(project, content, message):
    project.write({"a.py": NET, "z.py": content})
    before = project.tree()
    result = burngen("gen", "--in-place", ".")
    assert (result.status, result.err[: len(message)]) == (2, message)
    assert project.tree() == before


def test_a_full_disk_changes_nothing(project, monkeypatch):
    project.write({"a.py": NET, "b.py": NET + "    last: int\n"})
    before = project.tree()
    full = OSError(28, "No space left on device")
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=[None, full]))
    result = burngen("gen", "--in-place", ".")
    assert result == (2, "", "b.py:1: cannot write this file: No space left on device.\n")
    assert project.tree() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes and symbolic links")
def test_modes_and_links_stay(project):
    project.write({"real.py": NET, "locked.py": NET})
    os.chmod("real.py", 0o777)
    os.chmod("locked.py", 0o444)
    os.symlink("real.py", "link.py")
    assert burngen("gen", "--in-place", ".").err == "locked.py:1: this file is read-only.\n"
    project.gen("--in-place", "link.py")
    assert os.readlink("link.py") == "real.py"
    assert os.stat("real.py").st_mode & 0o777 == 0o777
    assert b"def visit" in project.read("real.py")


def test_the_hook_takes_single_files_of_one_name_and_leaves_copies_alone(project):
    child = HEAD + "from a.model import Net\n@module\nclass Child(Net):\n    bias: Param\n"
    project.write({"pyproject.toml": "", "a/model.py": NET, "b/model.py": child, "plain.py": b""})
    project.write({"copy.py": generate_source(project.root / "a/model.py")})
    before = project.tree()
    (entry,) = re.findall(r"entry: burngen (gen.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())
    files = ["b/model.py", "a/model.py", "copy.py", "plain.py", "./a/model.py"]
    assert burngen(*entry.split(), *files) == (0, "2 changed, 2 unchanged\n", "")
    assert project.read("b/model.py").count(b"self.weight.visit") == 1
    assert project.read("copy.py") == before["copy.py"]


def test_bad_arguments(project):
    project.write({"model.py": NET, "notes.txt": ""})
    assert "Leave -o out" in burngen("gen", "--in-place", "model.py", "-o", "out").err
    assert "expected a Python file" in burngen("gen", "--in-place", "notes.txt").err
    assert burngen("gen", "--remove", "gone.py") == (2, "", "gone.py:1: no such file or folder.\n")
