"""Damaged, hostile and merely untidy files."""

import gzip
import io
import json
import random
import struct

import cbor2
import msgpack
import pytest

import burngen as bg
from burngen import Param, record
from burngen.record import Limits, limits
from tests.record.models import FORMATS, Bag, assert_same, mixed, mlp, recorder_for

every_format = pytest.mark.parametrize("format", FORMATS)


def encoded(model, format, **options):
    file = io.BytesIO()
    model.save_file(file, recorder_for(f".{format}"), **options)
    return file.getvalue()


def safetensors(table, data=b""):
    header = table if isinstance(table, bytes) else json.dumps(table).encode()
    return struct.pack("<Q", len(header)) + header + data


def burnpack(table, data=b"", version=1):
    header = table if isinstance(table, bytes) else cbor2.dumps(table)
    return struct.pack("<4sHI", b"NRUB", version, len(header)) + header + data


def entry(shape, first, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [first, end]}


BAD = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "HTML or XML page": b"\n<!DOCTYPE html><html><body>429 Too Many Requests</body></html>",
    "no format that burngen knows": b"\x89PNG\r\n\x1a\n" + bytes(40),
    "not a Burn record": b'{"error": "Repository not found"}',
    "line 1, column 14": b'{"metadata": ',
    "starts with a comment": b'// Exported on Monday.\n{"metadata": {}}',
    "line 2, column 12: JSON has no comments": b'{\n"item": 1, // one\n"metadata": {}}',
    "trailing comma": b'{"item": [1, 2],\r\n}',
    "line 2. Save it as UTF-8": '{\n"item": "café"}'.encode("cp1252"),
    "'item' appears twice": b'{"metadata": {}, "item": 1, "item": 2}',
    "bytes are not all 0 to 255": b'{"item": {"bytes": [256], "shape": [1], "dtype": "U8"}}',
    "0.13 or earlier": b'{"item": {"id": "x", "param": {"value": [1.0], "shape": [1]}}}',
    "gzip data is truncated": gzip.compress(b"{}" * 99)[:-9],
    "need at least 4,294,967,306": b"\x83\xa4item\xc6\xff\xff\xff\xff",
    "need at least 1,099,511,627,": safetensors({"w": entry([1 << 40], 0, 1 << 40)}),
    "needs 1,099,511,627,776 bytes and has 1": safetensors({"w": entry([1 << 40], 0, 1)}, b"x"),
    "impossible shape": safetensors({"w": entry([0, 1 << 63], 0, 0)}),
    "an endless number": burnpack({"tensors": {"w": entry([10**5000], 0, 1)}}, b"x"),
    "unknown dtype F4": safetensors({"w": entry([1], 0, 1, "F4")}, b"x"),
    "two tensors overlap": safetensors({"a": entry([1], 0, 1), "b": entry([1], 0, 1)}, b"xx"),
    "belong to no tensor": safetensors({"a": entry([1], 0, 1)}, b"xx"),
    "burnpack version 2": burnpack({"tensors": {}}, version=2),
    "entry for w makes no sense": burnpack({"tensors": {"w": entry([1], 1, 0)}}),
    "129 levels of nesting": b"\x83\xa4item" + b"\x91" * 100_000,
    "levels of nesting, and the limit is 128": b'{"item":' + b"[" * 100_000,
    "table of tensors is corrupt": burnpack(b"\x81" * 100_000),
}


@pytest.mark.parametrize("cause", BAD)
def test_the_error_names_the_file_and_the_cause(cause, tmp_path):
    path = tmp_path / "weights.mpk"
    path.write_bytes(BAD[cause])
    with pytest.raises(bg.RecorderError) as caught:
        _ = mlp().load_file(path)
    assert str(caught.value).startswith(f"cannot read {path}: ")
    assert cause in str(caught.value)


@every_format
def test_a_file_cut_anywhere_is_refused(format):
    receiver = bg.nn.Linear(2, 1)
    data = encoded(receiver, format)
    for size in range(len(data)):
        with pytest.raises(bg.RecorderError):
            _ = receiver.load_file(data[:size])


@every_format
def test_trailing_bytes_are_refused(format):
    with pytest.raises(bg.RecorderError, match="corrupt"):
        _ = mlp().load_file(encoded(mlp(), format) + b"more")


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = rng.choice([i for i in rng.sample(range(len(data)), 40) if data[i]])
        some = rng.choice([rng.randbytes(1), b"\xff" * 9, b"-1", b"null", b"[]", b"\xc0", b"1e999"])
        match rng.randrange(5):
            case 0:
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at : at + len(some)] = some
            case 2:
                data[at:at] = some
            case 3:
                del data[at : at + rng.randrange(1, 9)]
            case 4:
                data[at] = rng.choice(data)
    return bytes(data)


def fuzz(format, seed, runs):
    rng, receiver = random.Random(seed), mixed()
    saved = receiver.map(lambda tensor: tensor * 0 + 1)
    if format != "safetensors":
        saved = saved.quantize_weights(bg.Quantizer())
    for _, param in saved.named_params():
        param.id = bg.ParamId(rng.getrandbits(64))
    samples = [encoded(saved, format)]
    if format != "bin":
        samples.append(encoded(saved, format, layout={"stack": "pytorch"}))
    if format == "json":
        samples = [json.dumps(json.loads(sample)).encode() for sample in samples]
    outcomes = set()
    for _ in range(runs):
        try:
            outcomes.add(type(receiver.load_file(mutated(rng.choice(samples), rng))))
        except bg.BurngenError as error:
            outcomes.add(type(error))
    return outcomes


@pytest.mark.parametrize("format", ["mpk", "json", "bin", "bpk", "safetensors", "mpk.gz"])
def test_fuzzing_raises_only_burngens_errors(format):
    assert bg.RecorderError in fuzz(format, seed=0, runs=250)


ODD = [None, True, -1, 0, 1.5, float("nan"), 2**64 - 1, "", "V1", "F32", [], [[]], [0, 2**40], {}]
ODD += [{"QFloat": None}, {"Bool": []}, {"id": "0400000000000"}]


def swapped(document):
    """The document with each of its values in turn replaced by each odd one, or left out."""
    yield from ODD
    if isinstance(document, dict):
        for key, value in document.items():
            yield {name: other for name, other in document.items() if name != key}
            yield from (document | {key: odd} for odd in swapped(value))
    elif isinstance(document, list) and document:
        yield from ([odd, *document[1:]] for odd in swapped(document[0]))


@pytest.mark.parametrize("format", ["mpk", "json", "bpk", "safetensors"])
def test_sound_encodings_of_unsound_values_raise_only_burngens_errors(format):
    receiver = bg.nn.Linear(2, 2, bias=False)
    one_scale = bg.Quantizer(block=None)
    saved = receiver if format == "safetensors" else receiver.quantize_weights(one_scale)
    data = encoded(saved, format, layout="pytorch")
    if format == "bpk":
        table = cbor2.loads(data[10 : 10 + int.from_bytes(data[6:10], "little")])
        files = (burnpack(odd, data[-8:]) for odd in swapped(table))
    elif format == "safetensors":
        files = (safetensors(odd, data[-16:]) for odd in swapped(json.loads(data[8:-16])))
    elif format == "mpk":
        files = map(msgpack.packb, swapped(msgpack.unpackb(data)))
    else:
        files = (json.dumps(odd).encode() for odd in swapped(json.loads(data)))
    outcomes = set()
    for file in files:
        try:
            outcomes.add(type(receiver.load_file(file, layout="burn")))
        except bg.BurngenError as error:
            outcomes.add(type(error))
    assert outcomes >= {bg.nn.Linear, bg.RecorderError}


@pytest.mark.parametrize(
    ("limit", "format"),
    [("tensors", format) for format in FORMATS]
    + [("header_bytes", format) for format in ("mpk", "bin", "bpk", "safetensors")]
    + [("depth", "mpk"), ("depth", "json"), ("decompressed_bytes", "bin.gz")],
)
def test_a_limit_refuses_and_says_how_to_raise_it(limit, format, monkeypatch):
    model = mlp()
    data, variable = encoded(model, format), f"BURNGEN_MAX_{limit.upper()}"
    monkeypatch.setenv(variable, "2")
    with pytest.raises(bg.RecorderError, match=rf"limit is 2\..*{variable}.*Limits\({limit}="):
        _ = mlp().load_file(data)
    generous = record.DefaultFileRecorder(limits=Limits(**{limit: 10_000}))
    assert_same(mlp().load_file(data, generous), model)


def test_a_compression_bomb_is_refused_early(monkeypatch):
    monkeypatch.setattr(limits, "_FREE_EXPANSION", 1 << 20)
    bomb = io.BytesIO(gzip.compress(b"{") + gzip.compress(b" " * (1 << 22)) * 2500)
    with pytest.raises(bg.RecorderError, match="BURNGEN_MAX_EXPANSION"):
        record.load_tensors(bomb)
    assert bomb.tell() < 1 << 20


@pytest.mark.parametrize("settings", [{"tensors": 0}, {"depth": "9"}])
def test_limits_must_be_positive_numbers(settings):
    with pytest.raises(bg.BurngenError, match="positive whole number"):
        Limits(**settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_that_an_editor_rewrote_loads_the_same(encoding):
    model = mixed(fill=5)
    text = json.dumps(json.loads(encoded(model, "json")), indent="\t", sort_keys=True)
    data = ("\n" + text + "\n").replace("\n", "\r\n").encode(encoding)
    assert_same(mixed().load_file(data), model)


def test_any_nonzero_byte_is_a_sound_true():
    mask = record.load_tensors(safetensors({"m": entry([3], 0, 3, "BOOL")}, b"\0\1\7"))["m"]
    assert mask.tobytes() == b"\0\1\1"


def test_a_format_refuses_what_it_cannot_hold(tmp_path):

    with pytest.raises(bg.RecorderError, match="is not Unicode"):
        Bag({"\ud800": Param([1.0])}).save_file(tmp_path / "m")
