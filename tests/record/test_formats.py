"""A codec and a row in the table are all that a new format needs."""

import io
import json

import numpy as np
import pytest

import burngen as bg
from burngen import cli, nn, record
from burngen.record import formats
from burngen.record.stored import Stored
from tests.record.models import FORMATS, mlp, recorder_for

MAGIC = b"TOY\0"


def write(file, metadata, tensors, limits):
    arrays = {name: [x.read().tolist(), x.dtype.name, x.id] for name, x in tensors.items()}
    file.write(MAGIC + json.dumps([dict(metadata), arrays]).encode())


def read(source):
    source.take(len(MAGIC))
    metadata, arrays = json.loads(source.text(source.remaining))
    return metadata, {k: Stored.of(np.array(x, dtype), id) for k, (x, dtype, id) in arrays.items()}


@pytest.fixture
def toy(monkeypatch, tmp_path):
    row = formats.Format(
        extensions=(".toy",),
        sniff=lambda head: head.startswith(MAGIC),
        read=read,
        write_tensors=write,
    )
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, row))
    monkeypatch.chdir(tmp_path)


def values(model):
    return {path: (param.id, param.tolist()) for path, param in model.named_params()}


def test_a_module_is_saved_by_the_extension_and_loaded_by_the_content(toy):
    model = mlp()
    data = model.save_file("net.toy").read_bytes()
    assert data.startswith(MAGIC)
    assert values(mlp().load_file(data)) == values(model)
    assert values(mlp().load_record(record.Recorder().load("net.toy"))) == values(model)
    with pytest.raises(bg.RecorderError, match=r"Did you mean net\.toy"):
        _ = mlp().load_file("net")


def test_precision_settings_and_the_guard_against_overwriting_come_with_the_row(toy):
    nn.Conv1d(1, 1, 3, stride=2).save_file("conv.toy", record.Recorder("half"))
    assert record.load_tensors("conv.toy")["weight"].dtype == np.float16
    with pytest.raises(bg.LoadingError, match="stride: the module has 1, the file has 2"):
        _ = nn.Conv1d(1, 1, 3).load_file("conv.toy")
    with pytest.raises(bg.RecorderError, match="it holds a model's weights"):
        bg.save_checkpoint("conv.toy", epoch=1)


def test_the_commands_know_it(toy, capsys):
    mlp().save_file("net.mpk")
    assert cli.main(["convert", "net.mpk", "net.toy"]) == 0
    assert cli.main(["diff", "net.mpk", "net.toy"]) == 0
    assert cli.main(["inspect", "net.toy"]) == 0
    assert "net.toy: toy, burn layout, 6 tensors" in capsys.readouterr().out


@pytest.mark.parametrize("format", FORMATS)
def test_a_plain_recorder_leaves_the_format_to_the_extension(format, tmp_path):
    model, file = mlp(), io.BytesIO()
    model.save_file(file, recorder_for(f".{format}", "half"))
    path = model.save_file(tmp_path / f"m.{format}", record.Recorder("half"))
    assert path.read_bytes() == file.getvalue()
