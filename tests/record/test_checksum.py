"""A damaged checkpoint is refused."""

import zlib

import pytest

import burngen as bg
from burngen import nn, record
from burngen.cli import main
from burngen.tensor.random import get_state


def test_the_last_four_bytes_are_the_crc_of_the_others(backend, tmp_path):
    model = nn.Linear(300, 300).quantize_weights(bg.Quantizer())
    data = bg.save_checkpoint(tmp_path / "run", model=model, more=nn.Linear(300, 300)).read_bytes()
    assert int.from_bytes(data[-4:], "little") == zlib.crc32(data[:-4])
    assert len(record.load_tensors(data)) == 4


def test_a_wrong_bit_in_any_byte_is_refused(tmp_path):
    path = bg.save_checkpoint(tmp_path / "run", model=nn.RmsNorm(2), epoch=3)
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        with pytest.raises(bg.RecorderError):
            bg.read_checkpoint(path)


def test_no_reader_takes_a_zeroed_block(backend, tmp_path, capsys):
    path = bg.save_checkpoint(tmp_path / "run", model=nn.Linear(300, 300))
    data, model = path.read_bytes(), nn.Linear(300, 300)
    path.write_bytes(data[:-8192] + bytes(4096) + data[-4096:])
    before = get_state()
    for read in (
        lambda: bg.load_checkpoint(path, model=model),
        lambda: record.load_tensors(path),
        lambda: model.load_file(path.read_bytes(), rename={r"^model\.": ""}),
    ):
        with pytest.raises(bg.RecorderError, match=r"damaged.*checksum.*earlier checkpoint"):
            read()
    assert get_state() == before
    for command in (
        ["convert", str(path), str(tmp_path / "m.bpk"), "--key=model"],
        ["inspect", "--stats", str(path)],
        ["diff", str(path), str(path)],
    ):
        assert main(command) != 0
        assert "damaged" in capsys.readouterr().err
    assert main(["inspect", str(path)]) == 0  # It reads no data.


def test_a_model_that_is_taken_out_has_no_tensor_that_burn_would_not_expect(tmp_path):
    path = bg.save_checkpoint(tmp_path / "run", model=nn.Linear(2, 2))
    assert main(["convert", str(path), str(tmp_path / "m.bpk"), "--key=model"]) == 0
    assert b"crc32" not in (tmp_path / "m.bpk").read_bytes()
