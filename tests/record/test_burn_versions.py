"""Forms that other versions of Burn write, spelled out here byte by byte."""

import json
import struct

import cbor2
import msgpack
import numpy as np
import pytest

import burngen as bg
from burngen import Module, Param, Tensor, module, nn, optim, record
from burngen.errors import ArgumentError
from burngen.record.convert import convert
from burngen.record.ids import id_text, parse_id
from tests.record.models import assert_same, mixed
from tests.record.test_bad_files import burnpack, encoded, entry


@module
class One(Module):
    w: Param


def text(value):
    return bytes([len(value)]) + value.encode()


def bincode(version, body):
    return b"".join(map(text, ["f32", "i32", "format", version, "settings"])) + body


def parameter(data, count, dtype):
    return text("0400000000000") + bytes([len(data)]) + data + bytes([1, count]) + dtype


def named(data, shape, dtype):
    item = {"w": {"id": "0400000000000", "param": {"bytes": data, "shape": shape, "dtype": dtype}}}
    return msgpack.packb({"metadata": {}, "item": item, "_b": []})


def loaded(data, dtype="float32", count=3):
    return One(Param(Tensor(np.zeros(count), dtype=dtype))).load_file(data).w


@pytest.mark.parametrize(
    ("id", "spelled"),
    [(1, "0400000000000"), (2**64 - 1, "vvvvvvvvvvvvu"), (0x65695FD4BB139A38, "72d17eukbtkma")],
)
def test_ids_are_base32(id, spelled):
    assert (id_text(id), parse_id(spelled)) == (spelled, id)


def test_the_ids_of_old_versions():
    assert parse_id("0400000000") == 1
    uuids = [f"{digit}3e4567a-e89b-42d3-a456-426614174000" for digit in "01"]
    assert len({parse_id(uuid) for uuid in uuids * 2}) == 2


@pytest.mark.parametrize(
    ("version", "dtype", "index"),
    [
        ("0.14.0", "float16", b"\x02"),
        ("0.17.1", "float16", b"\x03"),
        ("0.15.0", "uint8", b"\x0a"),
        ("0.16.0", "uint16", b"\x0a"),
        ("0.16.0", "bool", b"\x0c"),
        ("0.20.1", "bool", b"\x0d"),
        ("0.21.0-pre.2", "bool", b"\x0d\x00"),
    ],
)
def test_bincodes_dtype_indices_moved(version, dtype, index):
    data = bincode(version, parameter(np.array([1, 0, 1], dtype).tobytes(), 3, index))
    assert loaded(data, dtype).numpy().tolist() == [1, 0, 1]


def test_wide_bools_and_flex32():
    wide = named(np.uint32([1, 0, 1]).tobytes(), [3], {"Bool": "U32"})
    assert loaded(wide, "bool").numpy().tolist() == [True, False, True]
    flex = named(np.float32([1, 2, 3]).tobytes(), [3], "Flex32")
    assert loaded(flex).numpy().tolist() == [1, 2, 3]


VALUES, HALF = np.int8([2, -4, 6]).tobytes(), struct.pack("<f", 0.5)
PADDED = VALUES + b"\0" + HALF
NEW = {"value": "Q8S", "param": "F32", "level": "Tensor", "mode": "Symmetric"}
OLD = {"level": "Tensor", "mode": "Symmetric", "q_type": "QInt8"}


@pytest.mark.parametrize(
    ("version", "data", "scheme", "coded"),
    [
        ("0.15.0", VALUES, {"PerTensorSymmetricInt8": {"scale": 0.5}}, b"\x0c\1" + HALF),
        ("0.16.0", PADDED, {"PerTensorSymmetric": "QInt8"}, b"\x0d\1\0"),
        ("0.17.0", PADDED, {"PerTensor": ["Symmetric", "QInt8"]}, b"\x0e\0\0\0"),
        ("0.18.0", PADDED, OLD | {"acc_precision": "Half"}, b"\x0e\0\0\0\1\0"),
        ("0.19.0", PADDED, NEW | {"store": "U32"}, b"\x0e\6\0\1\0\0"),
        ("0.20.0", PADDED, NEW | {"store": {"PackedU32": 0}}, b"\x0e\6\0\2\0\0\0"),
        ("0.21.0", VALUES + HALF, NEW | {"store": "Native"}, b"\x0e\6\0\0\0\0"),
    ],
)
def test_symmetric_int8_of_every_version(version, data, scheme, coded):
    for file in (named(data, [3], {"QFloat": scheme}), bincode(version, parameter(data, 3, coded))):
        weight = loaded(file)
        assert weight._quantized.values.tolist() == [2, -4, 6]
        assert weight.numpy().tolist() == [1, -2, 3]


def test_affine_and_block_int8_become_floats():
    affine = parameter(VALUES + b"\0" + struct.pack("<i", -2) + HALF, 3, b"\x0d\0\0")
    assert loaded(bincode("0.16.0", affine)).numpy().tolist() == [2, -1, 4]
    older = parameter(VALUES, 3, b"\x0c\0" + HALF + b"\xfe")
    assert loaded(bincode("0.14.0", older)).numpy().tolist() == [2, -1, 4]
    data = np.int8([1, 2, 3, 4]).tobytes() + np.float32([1, 10]).tobytes()
    blocks = parameter(data, 4, b"\x0e\6\0\0\1" + bytes([2, 1, 1, 1, 1, 1]) + b"\0")
    assert loaded(bincode("0.21.0", blocks), count=4).numpy().tolist() == [1, 2, 30, 40]


def test_other_quantization_is_refused():
    with pytest.raises(bg.RecorderError, match=r"Q4S.*does not read"):
        loaded(named(PADDED, [3], {"QFloat": NEW | {"value": "Q4S", "store": "U32"}}))


@pytest.mark.parametrize(
    ("version", "constants"), [("0.20.0", b"\0\0" + b"\1\0" + b"\3\0\0\0"), ("0.21.0", b"\0\0\0")]
)
def test_containers_of_constants_became_one_constant(version, constants):
    @module
    class Settled(Module):
        stride: tuple[int, int]
        pool: nn.MaxPool2d | None
        sizes: list[int]
        w: Param

    receiver = Settled((1, 1), nn.MaxPool2d(2), [1, 2, 3], Param([0.0]))
    data = bincode(version, constants + parameter(HALF, 1, b"\1"))
    assert receiver.load_file(data).w.item() == 0.5


def with_tail(layer, version, tail, cut=0):
    """The layer's bincode, as if a version with more or fewer fields had written it."""
    data = encoded(layer, "bin").replace(b"0.18.0", version.encode())
    return data[: len(data) - cut] + tail


@pytest.mark.parametrize(
    ("kind", "version", "tail", "cut"),
    [
        (nn.Lstm, "0.20.0", b"\0\0\1\0\0" + b"\5\0\6\0\6\0", 0),
        (nn.Lstm, "0.21.0", b"\0\0\0\0" + b"\6\0\7\0\7\0", 0),
        (nn.Gru, "0.21.0", b"\6\0\7\0\0", 0),
        (nn.Gru, "0.16.0", b"", 1),
    ],
)
def test_fields_that_the_recurrent_layers_gained(kind, version, tail, cut):
    saved = kind(2, 2, bias=True)
    assert_same(kind(2, 2, bias=True).load_file(with_tail(saved, version, tail, cut)), saved)


def test_an_activation_that_changes_the_equations_is_not_dropped():
    layer = nn.Lstm(2, 2, bias=True)
    document = json.loads(encoded(layer, "json"))
    document["item"] |= {"gate_activation": {"Sigmoid": None}, "cell_activation": {"Relu": None}}
    relu = with_tail(layer, "0.21.0", b"\0\0\0\0" + b"\6\0\2\0\7\0")
    for data in (json.dumps(document).encode(), relu):
        with pytest.raises(
            bg.LoadingError, match="cell_activation: the module uses Tanh, the file Relu"
        ):
            _ = layer.load_file(data)


def test_burnpack_of_0_19_has_no_padding():
    table = {"tensors": {"a": entry([2], 0, 2), "b": entry([1], 2, 3)}}
    tensors = record.load_tensors(burnpack(table, b"\0\0\7"))
    assert {name: array.tolist() for name, array in tensors.items()} == {"a": [0, 0], "b": [7]}


def test_how_each_sort_of_field_is_written():
    model = mixed(fill=5)
    item = msgpack.unpackb(encoded(model, "mpk"))["item"]
    assert list(item) == [
        *("stack", "pair", "named", "choice", "absent", "pool"),
        *("counts", "mask", "kept", "unsaved", "sizes"),
    ]
    assert [item[key] for key in ("absent", "pool", "unsaved")] == [None] * 3
    assert item["stack"][1]["bias"] is item["pair"][1] is None
    assert item["sizes"] == [None, None]
    assert list(item["choice"]["PRelu"]) == ["alpha", "alpha_value"]
    mask = {"bytes": b"\1\0\1", "shape": [3], "dtype": "Bool"}
    assert item["mask"] == {"id": id_text(model.mask.id), "param": mask}

    data = encoded(model, "bpk")
    table = cbor2.loads(data[10 : 10 + int.from_bytes(data[6:10], "little")])["tensors"]
    assert table["choice.PRelu.alpha"]["param_id"] == model.choice.alpha.id


def test_json_is_laid_out_as_pythons_own():
    data = encoded(mixed(), "json").decode()
    assert data == json.dumps(json.loads(data), indent=2)


@pytest.mark.parametrize(
    ("version", "tail"),
    [
        ("0.19", b""),
        ("0.20", b"\0\0\0\0" + b"\5\0\6\0\6\0"),
        ("0.21", b"\0\0\0\0" + b"\6\0\7\0\7\0"),
    ],
)
def test_a_recorder_writes_the_fields_of_the_burn_that_it_is_given(version, tail, tmp_path):
    layer = nn.Lstm(2, 2, bias=True)
    path = layer.save_file(tmp_path / "m", record.BinFileRecorder(burn=version))
    assert path.read_bytes() == with_tail(layer, f"{version}.0", tail)


@pytest.mark.parametrize("version", ["0.22", "0.17", "0.21.0", 0.21, None])
def test_a_burn_without_such_recorders_is_refused(version):
    with pytest.raises(ArgumentError, match=r'burn must be "0\.18".*save a \.bpk'):
        record.NamedMpkFileRecorder(burn=version)


@pytest.mark.parametrize("precision", ["half", "full", "double"])
@pytest.mark.parametrize("version", ["0.18", "0.21"])
def test_convert_keeps_a_records_precision_and_version(precision, version, tmp_path):
    model = mixed()
    source = model.save_file(tmp_path / "a", record.NamedMpkFileRecorder(precision, burn=version))
    direct = model.save_file(tmp_path / "b", record.PrettyJsonFileRecorder(precision, burn=version))
    assert convert(source, tmp_path / "c.json").read_bytes() == direct.read_bytes()
    flat = convert(convert(source, tmp_path / "d.bpk"), tmp_path / "e.json")
    settings = json.loads(flat.read_bytes())["metadata"]["settings"]
    assert settings == f"{precision.title()}PrecisionSettings"


def packed(data, shape, **scheme):
    dtype = {"QFloat": {"value": "Q8S", "store": "Native", "mode": "Symmetric"} | scheme}
    return burnpack({"tensors": {"w": entry(shape, 0, len(data), dtype)}}, data)


def block(dtype, *extents):
    return {"size": {"storage": [*extents, 1, 1, 1], "len": 2}, "dtype": dtype}


FOUR, WORDS = bytes([1, 2, 3, 4]), {"PackedU32": 0}


@pytest.mark.parametrize(
    ("data", "scheme", "expected"),
    [
        (FOUR + HALF, {"tensor": None, "block": None}, [[0.5, 1], [1.5, 2]]),
        (FOUR + np.float16(2).tobytes(), {"tensor": "F16"}, [[2, 4], [6, 8]]),
        (b"\1\2\0\0\3\4\0\0" + HALF, {"store": WORDS}, [[0.5, 1], [1.5, 2]]),
        (
            b"\xf1\0\0\0\x87\0\0\0" + HALF,
            {"value": "Q4F", "store": WORDS},
            [[0.5, -0.5], [3.5, -4]],
        ),
        (b"\x0d\0\0\0\x02\0\0\0" + HALF, {"value": "Q2F", "store": WORDS}, [[0.5, -0.5], [-1, 0]]),
        (FOUR + np.float32([1, 10]).tobytes(), {"block": block("F32", 2, 1)}, [[1, 20], [3, 40]]),
        (
            FOUR + np.float16([2, 20]).tobytes() + HALF,
            {"block": block("F16", 1, 2), "tensor": "F32"},
            [[1, 2], [30, 40]],
        ),
    ],
)
def test_the_schemes_of_0_22(data, scheme, expected):
    assert record.load_tensors(packed(data, [2, 2], **scheme))["w"].tolist() == expected


@pytest.mark.parametrize(
    ("data", "scheme", "words"),
    [
        (bytes([1, 2, 3, 9]) + HALF, {"value": "Q4S"}, "values that exceed its bits"),
        (FOUR + HALF, {"value": "Q4S", "store": WORDS}, "cannot have 8 bytes"),
        (FOUR + HALF, {"block": block("F32", 1, 1)}, "cannot have 8 bytes"),
        (FOUR + HALF, {"block": block("F32", 0, 1)}, "does not read"),
        (FOUR + np.float32([1, np.nan]).tobytes(), {"block": block("F32", 2, 1)}, "scale nan"),
    ],
)
def test_damaged_blocks_are_refused(data, scheme, words):
    with pytest.raises(bg.RecorderError, match=words):
        record.load_tensors(packed(data, [2, 2], **scheme))


def test_an_optimizers_burnpack_is_named_as_in_0_22():
    layer, adam = nn.Linear(2, 2, bias=False), optim.Adam(0.1)
    for _ in range(3):
        loss = layer(Tensor.ones((1, 2))).sum()
        layer = adam.step(layer, optim.GradientsParams.from_grads(loss.backward(), layer))
    data, id = encoded(adam, "bpk"), int(layer.weight.id)
    table = cbor2.loads(data[10 : 10 + int.from_bytes(data[6:10], "little")])
    assert {name: found["param_id"] for name, found in table["tensors"].items()} == {
        f"{id}.momentum.moment_1": id,
        f"{id}.momentum.moment_2": id,
    }
    assert table["scalars"] == {f"{id}.__rank": {"UInt": 2}, f"{id}.momentum.time": {"UInt": 3}}
