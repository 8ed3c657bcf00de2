"""Weights in blocks and in 4 bits pass between burngen and Burn 0.22, or Burn refuses them.

In the same block, both choose the same scales and integers, apart from rounding at a tie. Burn's
values of 2 bits load as 4 bits, and its scales of 16 bits, or of two levels, as one float32 scale a
block. Its affine int8 loads as floats, as do blocks from before 0.22 that divide the last axis. Its
CPU backend never writes packed words, so no packed file from a GPU backend has been tried.
"""

import numpy as np
import pytest

import burngen as bg
from burngen.record import load_tensors
from tests.interop.burn import File
from tests.interop.cargo import ProgramError
from tests.interop.compare import assert_agrees
from tests.interop.models import ConvNet, Later, Mlp, Recurrent, Transformer, Wide, varied
from tests.interop.samples import blocks, scheme_of

pytestmark = pytest.mark.interop

SHORT = ["table", "mix", "conv"]


def saved(model, file, version="0.22", **settings):
    small = varied(model).quantize_weights(bg.Quantizer(**settings))
    small.save_file(file.path, file.recorder(version))
    return small


@pytest.mark.parametrize(
    "scheme",
    [
        {},
        {"value": "Q8F", "tensor": "F32"},
        {"value": "Q4S"},
        {"value": "Q2F"},
        {"tensor": "F16"},
        {"tensor": "BF16"},
        blocks(2),
        blocks(2, 1),
        blocks(4, 2, dtype="BF16"),
        blocks(2, 4, dtype="F16") | {"tensor": "F32"},
    ],
    ids=str,
)
def test_we_read_the_quantized_weights_of_burn_0_22(burn, tmp_path, scheme):
    packed, floats = File(tmp_path / "packed", "bpk"), File(tmp_path / "floats", "bpk")
    saving = ("save", packed, "dequantize", "save", floats)
    burn["0.22"]("Transformer", "vary", "quantize-as", scheme_of(scheme), *saving)
    assert b"QFloat" in packed.path.read_bytes()
    found = load_tensors(packed.path)
    for name, expected in load_tensors(floats.path).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-6, err_msg=name, strict=True)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("block", "only"),
    [("auto", None), (None, None), (2, None), (16, None), (128, None), ("channel", SHORT)],
)
def test_burn_computes_with_ours_and_gives_them_back(burn, tmp_path, bits, block, only):
    ours, theirs = File(tmp_path / "ours", "bpk"), File(tmp_path / "theirs", "bpk")
    small = saved(Wide(), ours, bits=bits, block=block, only=only)
    assert_agrees(small, burn["0.22"]("Wide", "load", ours, "save", theirs, "run"))
    again = Wide().load_file(theirs.path)
    assert str(again) == str(small)
    np.testing.assert_equal(again.state_dict(), small.state_dict())


@pytest.mark.parametrize("bits", [8, 4])
def test_blocks_have_burns_integers_and_scales(burn, tmp_path, bits):
    floats, theirs = File(tmp_path / "floats", "bpk"), File(tmp_path / "theirs", "bpk")
    scheme = scheme_of({"value": f"Q{bits}S"} | blocks(8, 1))
    burn["0.22"]("Wide", "vary", "save", floats, "quantize-as", scheme, "save", theirs)
    quantizer = bg.Quantizer(bits=bits, block=8, only=["mix", "tall"])
    ours = Wide().load_file(floats.path).quantize_weights(quantizer)
    np.testing.assert_equal(ours.state_dict(), Wide().load_file(theirs.path).state_dict())


def test_burn_cannot_compute_with_a_short_last_block(burn, tmp_path):
    saved(Wide(), file := File(tmp_path / "ours", "bpk"), block=3)
    burn["0.22"]("Wide", "load", file)
    with pytest.raises(ProgramError, match="not a whole number of"):
        burn["0.22"]("Wide", "load", file, "run")


def test_burn_refuses_a_block_of_256(burn, tmp_path):
    saved(Wide(), file := File(tmp_path / "ours", "bpk"), block="channel")
    with pytest.raises(ProgramError, match="256"):
        burn["0.22"]("Wide", "load", file)


@pytest.mark.parametrize("settings", [{"bits": 4, "block": None}, {}], ids=str)
@pytest.mark.parametrize(
    ("version", "format"),
    [
        *((v, f) for v in ("0.18", "0.19", "0.20", "0.21") for f in ("mpk", "bin", "json")),
        *((v, "bpk") for v in ("0.19", "0.20", "0.21")),
    ],
)
def test_an_older_burn_refuses_them(burn, tmp_path, version, format, settings):
    saved(Mlp(), file := File(tmp_path / "ours", format), version, **settings)
    with pytest.raises(ProgramError, match=r"missing field|unknown variant|variant index"):
        burn[version]("Mlp", "load", file)


@pytest.mark.parametrize(
    ("model", "only"),
    [(ConvNet, None), (Transformer, None), (Recurrent, None), (Later, ["conv", "*_up"])],
)
def test_burn_computes_with_the_default_form_of_other_layers(burn, tmp_path, model, only):
    small = saved(model(), file := File(tmp_path / "ours", "bpk"), only=only)
    assert_agrees(small, burn["0.22"](model.__name__, "load", file, "run"), version="0.22")
