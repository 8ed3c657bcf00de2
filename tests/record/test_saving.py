"""Where a save goes, and that a failed one loses nothing."""

import errno
import gc
import io
import os
import signal
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

import pytest

import burngen as bg
from burngen import Param, record
from tests.record.models import FORMATS, Bag, assert_same, mlp, recorder_for

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.mark.parametrize(
    ("given", "recorder", "written"),
    [
        ("model", None, "model.mpk"),
        ("run-0.5", None, "run-0.5.mpk"),
        ("new/folder/m.bpk", None, "new/folder/m.bpk"),
        ("m.JSON", None, "m.JSON"),
        ("m.mpk.gz", record.NamedMpkGzFileRecorder(), "m.mpk.gz"),
        ("m.v1", record.BinGzFileRecorder(), "m.v1.bin.gz"),
        ("m", record.DefaultFileRecorder(), "m.mpk"),
        ("m.bpk", record.NamedMpkFileRecorder(), "m.bpk.mpk"),
        ("é" * 125, None, "é" * 125 + ".mpk"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_saving_and_loading_name_the_file_alike(given, recorder, written, tmp_path):
    model = mlp()
    assert model.save_file(str(tmp_path / given), recorder) == tmp_path / written
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / written]
    assert_same(mlp().load_file(tmp_path / given, recorder), model)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["blob", "wrong.safetensors"])
def test_the_content_tells_the_format(format, name, tmp_path):
    model = mlp()
    path = model.save_file(tmp_path / f"m.{format}").rename(tmp_path / name)
    assert_same(mlp().load_file(path), model)


def test_a_path_that_may_mean_two_files_is_refused(tmp_path):
    model, path = mlp(), tmp_path / "best.ckpt"
    mlp().save_file(path).rename(path)
    model.save_file(path)
    with pytest.raises(bg.RecorderError, match=r"may mean .*best\.ckpt\.mpk.*Name the first"):
        _ = mlp().load_file(path)
    assert_same(mlp().load_file(f"{path}.mpk"), model)


def test_bytes_are_what_a_file_would_hold(tmp_path):
    model, file = mlp(), io.BytesIO()
    assert model.save_file(file, record.BinGzFileRecorder()) is None
    assert file.getvalue() == model.save_file(tmp_path / "m.bin.gz").read_bytes()
    file.seek(0)
    assert_same(mlp().load_file(file), model)


def test_paths_that_lead_nowhere(tmp_path):
    mlp().save_file(tmp_path / "m.bpk")
    with pytest.raises(bg.RecorderError, match=r"no such file, nor .*m\.mpk\. Did you mean .*bpk"):
        _ = mlp().load_file(tmp_path / "m")
    with pytest.raises(bg.RecorderError, match="it is a folder"):
        _ = mlp().load_file(tmp_path)
    with pytest.raises(bg.RecorderError, match=r"cannot write .*m\.bpk.inside\.mpk"):
        mlp().save_file(tmp_path / "m.bpk" / "inside")
    with pytest.raises(bg.RecorderError, match="only reads PyTorch's own format"):
        mlp().save_file(tmp_path / "m.pth")
    for path in ("", f"{tmp_path}/", None, io.StringIO()):
        with pytest.raises(bg.BurngenError, match=r"Expected (the|a) path"):
            mlp().save_file(path)
    assert os.listdir(tmp_path) == ["m.bpk"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_save_that_fails_at_the_sync_leaves_the_old_file(format, fault, tmp_path, monkeypatch):
    def fail(descriptor):
        raise fault

    path = mlp().save_file(tmp_path / f"m.{format}")
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((bg.RecorderError, KeyboardInterrupt), match=r"^$|No space left"):
        mlp().save_file(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_an_exception_from_an_initializer_leaves_the_old_file(tmp_path):
    path = mlp().save_file(tmp_path / "m")
    before = path.read_bytes()
    with pytest.raises(ZeroDivisionError):
        Bag({"w": Param.lazy((2,), lambda: 1 / 0)}).save_file(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


OUT_OF_ROOM = """
import resource, signal, sys
from burngen import nn

layer = nn.Linear(300, 300)
layer.save_file(sys.argv[1] + ".warm-up")
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
layer.save_file(sys.argv[1])
"""


@posix
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_a_process_that_stops_halfway_through_a_tensor_leaves_the_old_file(killed, tmp_path):
    path = mlp().save_file(tmp_path / "m")
    before = path.read_bytes()
    command = [sys.executable, "-c", OUT_OF_ROOM, path, "SIG_DFL" if killed else "SIG_IGN"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert path.read_bytes() == before
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert f"RecorderError: cannot write {path}: File too large" in result.stderr
        assert not list(tmp_path.glob(".*"))


@posix
def test_permissions_are_the_usual_ones_or_the_old_files(tmp_path):
    (tmp_path / "usual").touch()
    path = mlp().save_file(tmp_path / "m")
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    assert mlp().save_file(path).stat().st_mode & 0o777 == 0o640


@posix
def test_a_symbolic_link_stays_one(tmp_path):
    real, link, model = mlp().save_file(tmp_path / "store" / "m"), tmp_path / "latest.mpk", mlp()
    link.symlink_to(real)
    assert model.save_file(link) == link
    assert link.is_symlink()
    assert_same(mlp().load_file(real), model)


@posix
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.mpk")
    with pytest.raises(bg.RecorderError, match="not a regular file"):
        mlp().save_file(tmp_path / "pipe.mpk")
    assert (tmp_path / "pipe.mpk").is_fifo()


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_waits_for_the_collector(format):
    recorder, model, file = recorder_for(f"x.{format}"), mlp(), io.BytesIO()
    gc.disable()
    try:
        model.save_file(file, recorder)
        loaded = model.load_file(file.getvalue())
        held = [weakref.ref(one) for one in (file, model.head.bias._array, loaded.head.bias._array)]
        del model, file, loaded
        assert [one() for one in held] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("format", FORMATS)
def test_a_raw_file_that_takes_a_little_at_a_time_gets_everything(format):
    taken = bytearray()

    class Pipe(io.RawIOBase):
        def writable(self):
            return True

        def write(self, data):
            taken.extend(piece := bytes(data)[:7])
            return len(piece)

    model, pipe = mlp(), Pipe()
    model.save_file(pipe, recorder_for(f"x.{format}"))
    assert_same(mlp().load_file(bytes(taken)), model)
    assert not pipe.closed


def test_an_open_file_stands_for_a_path(tmp_path):
    model = mlp()
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        model.save_file(file)
        with pytest.raises(bg.RecorderError, match=r"seek\(0\)"):
            _ = mlp().load_file(file)
        file.seek(0)
        assert_same(mlp().load_file(file), model)
    for use in (model.save_file, model.load_file):
        with pytest.raises(bg.BurngenError, match="not open"):
            use(file)
