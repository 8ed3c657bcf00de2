"""The one writer behind saves, exports and `burngen gen`: all of the files, or none."""

import os
import sys
from unittest import mock

import pytest

from burngen import Tensor, export, nn
from burngen.atomic import Batch

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and symbolic links")
NEW = {"a": b"new a", "deep/er/b": b"new b", "c": b"new c"}


def everything(folder):
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def write(folder, files):
    with Batch() as batch:
        for name, data in files.items():
            with batch.open(folder / name) as file:
                file.write(data)


def interrupt(monkeypatch, is_due, *, after=False):
    """Press Ctrl-C once, at the rename onto the path for which `is_due` holds."""
    rename = os.replace

    def interrupted(source, target):
        if not is_due(target):
            return rename(source, target)
        monkeypatch.setattr(os, "replace", rename)
        if after:
            rename(source, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("name", ["a", "b", "c"])
def test_an_interrupt_among_the_renames_leaves_all_or_nothing(
    name, after, has_links, tmp_path, monkeypatch
):
    write(tmp_path, old := {"a": b"old a", "c": b"old c"})
    if not has_links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    interrupt(monkeypatch, lambda target: target.name == name, after=after)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, NEW)
    new = NEW | {"deep": False, "deep/er": False}
    assert everything(tmp_path) == (new if (name, after) == ("c", True) else old)


def test_a_failure_before_the_renames_leaves_no_file_or_folder(tmp_path):
    (tmp_path / "c").mkdir()
    with pytest.raises(OSError, match="not a regular file"):
        write(tmp_path, NEW)
    assert everything(tmp_path) == {"c": False}


@posix
def test_an_export_keeps_a_private_file_private_and_a_link_a_link(tmp_path):
    pytest.importorskip("onnx")
    x, link = Tensor.ones((1, 2)), tmp_path / "latest.onnx"
    path = export.to_onnx(nn.Linear(2, 2), tmp_path / "net.onnx", x)
    before = path.read_bytes()
    path.chmod(0o600)
    link.symlink_to(path)
    export.to_onnx(nn.Linear(2, 3), link, x)
    assert link.is_symlink() and path.read_bytes() != before
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_interrupted_export_leaves_the_old_crate_and_can_be_repeated(tmp_path, monkeypatch):
    def exported(outputs):
        model = nn.Sequential(nn.Linear(4, outputs))
        return everything(export.to_burn(model, tmp_path / "net", Tensor.ones((2, 4))))

    before = exported(2)
    interrupt(monkeypatch, lambda target: target.name == "lib.rs")
    with pytest.raises(KeyboardInterrupt):
        exported(3)
    assert everything(tmp_path / "net") == before
    assert exported(3)["model.bpk"] != before["model.bpk"]
