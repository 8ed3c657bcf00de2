"""Blocks, copies and crates that were written earlier are still known.

`bytes.zip` has checksums of bytes alone, and `trees.zip` has those of syntax trees and words too.
`blocks1` has blocks with seven methods: those of the release, and those written soon after it.
"""

import zipfile

import pytest

from burngen import BurngenError, Param, Tensor, export, nn
from tests.codegen.project import ROOT, burngen, imported
from tests.codegen.test_other_tools import edit, replacing


def unpack(project, name, folder="written1"):
    with zipfile.ZipFile(ROOT / "tests" / "stored" / folder / f"{name}.zip") as archive:
        archive.extractall(project.root)


def change(project):
    edit(project, "app/model.py", "    head: nn.Linear", "    tail: nn.Linear\n    head: nn.Linear")
    project.write({"app/plain.py": "NAMES = ()\n"})


def assert_all_is_replaced(project):
    change(project)
    project.gen("app")
    project.gen("--in-place", "app")
    for name in ("app/model.py", "generated/app/model.py"):
        assert b"self.tail.visit(visitor)" in project.read(name)
    assert project.read("generated/app/plain.py") == b"NAMES = ()\n"
    old = project.read("crate/src/lib.rs")
    export.to_burn(nn.Sequential(nn.Linear(3, 3), nn.Relu()), "crate", Tensor.ones((1, 3)))
    assert project.read("crate/src/lib.rs") != old


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", ["bytes", "trees"])
def test_with_either_line_end(project, name, line_end):
    unpack(project, name)
    for suffix in ("py", "jinja", "json", "md", "rs", "toml"):
        replacing(b"\n", line_end, f"*.{suffix}")(project)
    assert_all_is_replaced(project)


def test_a_block_with_a_checksum_of_bytes_after_linters(project):
    unpack(project, "bytes")
    written = project.read("app/model.py")
    replacing(rb'(_bg\.\w+)\["(.*)"\]', rb"\1[\2]")(project)
    replacing(rb'"(\w+)"', rb"'\1'")(project)
    assert project.read("app/model.py") != written
    change(project)
    project.gen("--in-place", "app")
    assert b"self.tail.visit(visitor)" in project.read("app/model.py")


def test_after_formatters(project):
    unpack(project, "trees")
    replacing(rb'"([\w.]+)"', rb"'\1'")(project)
    replacing(b"    ", b"\t", "*.rs")(project)
    assert_all_is_replaced(project)


@pytest.mark.parametrize("name", ["bytes", "trees"])
def test_an_edit_is_still_seen(project, name):
    unpack(project, name)
    edit(project, "app/model.py", "self.head.visit(walk)", "self.head.visit(visitor)")
    assert "Net were edited by hand" in burngen("gen", "--in-place", "app").err


@pytest.mark.parametrize("file", ["model", "postponed"])
@pytest.mark.parametrize(("folder", "flags"), [("app", ["--in-place"]), ("generated/app", [])])
@pytest.mark.parametrize("name", ["release", "later"])
def test_a_block_with_seven_methods_says_to_run_gen(project, name, folder, flags, file):
    unpack(project, name, "blocks1")
    message = "version of burngen generated.*Run `burngen gen` again"
    with pytest.raises(BurngenError, match=message), imported(project.root / folder, file):
        pass
    with imported(project.root / folder, "sizes") as configs:
        assert configs.Sizes.from_dict({"width": 3}).to_dict() == {"width": 3}
    project.gen(*flags, "app")
    assert b"__children__" not in project.read(f"{folder}/{file}.py")
    with imported(project.root / folder, file) as renewed:
        model = renewed.Net(nn.Linear(1, 2), [nn.Linear(2, 1)], Param(1.0))
        assert model.map(abs).load_record(model.into_record()).num_params() == 8
