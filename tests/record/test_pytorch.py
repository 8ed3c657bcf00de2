"""The PyTorch reader on files built here: what it reads, what it refuses, and what that costs."""

import argparse
import collections
import datetime
import pathlib
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest

from burngen.errors import RecorderError
from burngen.record import pytorch
from tests.record.torch_files import (
    Call,
    Name,
    Storage,
    archive,
    legacy_file,
    read,
    tensor,
    view,
    zip_file,
    zip_members,
)
from tests.support import peak_bytes

both_formats = pytest.mark.parametrize("write", [zip_file, legacy_file])


def lists(arrays):
    return {path: array.tolist() for path, array in arrays.items()}


def refusal(data, key=None, **limits):
    with pytest.raises(RecorderError) as caught:
        read(data, key, **limits)
    return str(caught.value)


def sample():
    storage = Storage(np.arange(12, dtype="float32"), device="cuda:3")
    return {
        "whole": view(storage, 0, (3, 4), (4, 1)),
        "transposed": view(storage, 0, (2, 3), (1, 4)),
        "inner": {
            7: [None, view(storage, 5, (3,), (3,))],
            "expanded": view(storage, 10, (2, 2), (0, 1)),
        },
        "scalar": view(storage, 11, (), ()),
        "empty": view(storage, 99, (0, 2), (2, 1)),
        "negated": view(storage, 1, (2,), (1,), {"neg": True}),
        "param": Call("torch._utils._rebuild_parameter", tensor([-(2**40)], "int64"), True, {}),
        "brain": tensor([1.5, -2.0], ml_dtypes.bfloat16),
    }


SAMPLE = {
    "whole": [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]],
    "transposed": [[0, 4, 8], [1, 5, 9]],
    "inner.7.1": [5, 8, 11],
    "inner.expanded": [[10, 11], [10, 11]],
    "scalar": 11,
    "empty": [],
    "negated": [-1, -2],
    "param": [-(2**40)],
    "brain": [1.5, -2],
}


@both_formats
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_views_of_a_shared_storage(write, protocol):
    data = write(sample(), protocol)
    assert pytorch.sniff(data[:512])
    arrays = read(data)
    assert list(lists(arrays).items()) == list(SAMPLE.items())
    assert arrays["brain"].dtype == ml_dtypes.bfloat16
    assert arrays["empty"].shape == (0, 2)
    assert np.shares_memory(arrays["whole"], arrays["inner.7.1"])


def test_big_endian_and_recompressed_archives():
    assert lists(read(archive(zip_members(sample(), order="big")))) == SAMPLE
    assert lists(read(archive(zip_members(sample()), zipfile.ZIP_DEFLATED))) == SAMPLE


def test_a_path_and_a_bare_tensor(tmp_path):
    (tmp_path / "x.pt").write_bytes(zip_file(tensor([1, 2])))
    assert lists(read((tmp_path / "x.pt").read_bytes())) == {"tensor": [1, 2]}


def test_any_nonzero_byte_is_true():
    members = zip_members(tensor([False, True, True], "bool")) | {"data/0": b"\x00\x01\x07"}
    assert read(archive(members))["tensor"].tobytes() == b"\x00\x01\x01"


@both_formats
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_training_checkpoint_opens(write, protocol):
    metadata = [
        argparse.Namespace(lr=0.1),
        (np.float64(0.5), np.arange(3), {1, 2}, frozenset([3]), b"\xff", bytearray(2), 1j),
        (pathlib.PurePosixPath("runs"), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)),
        (collections.Counter([30, 60]), collections.defaultdict(list, a=[1]), range(3), 2**80),
        (collections.deque([0.5], maxlen=3), {(1, 2): "pair"}, Name("torch.float16")),
    ]
    model = collections.OrderedDict({"fc.weight": tensor([1])})
    model._metadata = {"": {"version": 1}}
    data = write({"epoch": 3, "notes": metadata, "run": {"model": model}}, protocol)
    assert lists(read(data)) == {"run.model.fc.weight": [1]}
    assert lists(read(data, key="run.model")) == {"fc.weight": [1]}
    assert "below the key 'ru'. Its keys: epoch, notes, run" in refusal(data, key="ru")


@both_formats
def test_no_code_runs(write, tmp_path):
    message = refusal(write({"w": tensor([1]), "x": Call("os.mkdir", str(tmp_path / "made"))}))
    assert "os.mkdir" in message and "torch.save(model.state_dict(), path)" in message
    assert not (tmp_path / "made").exists()


@both_formats
def test_what_lies_outside_the_key_need_not_be_readable(write, tmp_path):
    other = {
        "config": Call("app.Config", Call("os.mkdir", str(tmp_path / "made"))),
        "sparse": Call("torch._utils._rebuild_sparse_tensor", tensor([2])),
        (1, 2): tensor([3]),
        "a.b": tensor([4]),
        "a": {"b": tensor([5])},
    }
    data = write({"run": {"model.fc": {"weight": tensor([1])}, **other}})
    assert "pass PyTorchFileRecorder(key=...)" in refusal(data)
    assert lists(read(data, key="run.model")) == {"fc.weight": [1]}
    assert "app.Config" in refusal(data, key="run")
    assert "to_dense()" in refusal(data, key="run.sparse")
    assert not (tmp_path / "made").exists()


def test_a_file_cannot_set_attributes_on_what_is_allowed():
    poison = b"\x80\x02ccollections\nOrderedDict\nN}X\x0c\x00\x00\x00__defaults__K\x01\x85s\x86b."
    assert read(archive({"data.pkl": poison})) == {}
    assert lists(read(zip_file(sample()))) == SAMPLE


def doubled(leaf, times):
    for _ in range(times):
        leaf = (leaf, leaf)
    return leaf


def looped():
    loop = [tensor([1])]
    loop.append(loop)
    return loop


FOUR = Storage(np.zeros(4, "float32"))
REFUSED = {
    "whole model": (lambda: Call("torch.nn.modules.linear.Linear"), "whole pickled model"),
    "sparse": (lambda: Call("torch._utils._rebuild_sparse_tensor"), "to_dense()"),
    "quantized": (lambda: Name("torch.qint8"), "dequantize()"),
    "rare float": (lambda: Name("torch.float8_e4m3fnuz"), "save its float()"),
    "escape in a name": (lambda: Call("evil.\x1b[2J"), r"evil.\x1b[2J"),
    "past the end": (lambda: view(FOUR, 1, (2, 2), (2, 1)), "reaches past the 16 bytes"),
    "negative stride": (lambda: view(FOUR, 0, (2,), (-1,)), "corrupt"),
    "negative offset": (lambda: view(FOUR, -1, (2,), (1,)), "corrupt"),
    "declared size": (lambda: tensor([1], declared=2**40), "storage 0"),
    "expanded": (lambda: view(FOUR, 0, (2**30,), (0,)), "BURNGEN_MAX_EXPANSION"),
    "empty but vast": (lambda: view(FOUR, 0, (0, 2**62, 2**62), (0, 0, 0)), "corrupt"),
    "collision": (lambda: {"a.b": tensor([1]), "a": {"b": tensor([2])}}, "both named a.b"),
    "odd key": (lambda: {(1, 2): tensor([1])}, "neither a string nor an integer"),
    "cycle": (looped, "contains itself"),
    "exponential": (lambda: doubled(tensor([1]), 60), "BURNGEN_MAX_TENSORS"),
    "long names": (lambda: {"n" * 10_000: doubled(tensor([1]), 15)}, "MAX_HEADER_BYTES"),
}


@both_formats
@pytest.mark.parametrize("case", REFUSED)
def test_refusals_are_clear_and_cheap(write, case):
    content, expected = REFUSED[case]
    data = write(content())
    assert expected in refusal(data)
    assert peak_bytes(lambda: refusal(data)) < 1 << 20


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"data.pkl": b"", "constants.pkl": b""}, "TorchScript"),
        ({"x.npy": b""}, "no data.pkl"),
        ({"data.pkl": b"\x80\x02}.", "byteorder": b"middle"}, "neither little nor big"),
        ({"data.pkl": b"\x80\x04\x8e" + (2**40).to_bytes(8, "little")}, "cut short"),
        ({"data.pkl": b"\x80\x02)" + b"\x85" * 5000 + b"."}, "BURNGEN_MAX_DEPTH"),
    ],
)
def test_refused_archives(members, expected):
    assert expected in refusal(archive(members))


def test_what_would_exhaust_the_standard_unpickler_is_harmless():
    far_memo = archive({"data.pkl": b"\x80\x02}r\xff\xff\xff\x7f."})
    assert peak_bytes(lambda: read(far_memo)) < 1 << 20
    vast_key = b"\x80\x02})" + b"q\x00h\x00\x86" * 80 + b"Ns."
    assert read(archive({"data.pkl": vast_key})) == {}
    assert lists(read(zip_file({"w": tensor([1]), "x": doubled(0, 80)}))) == {"w": [1]}


@both_formats
@pytest.mark.parametrize("limit", [{"tensors": 8}, {"depth": 2}, {"header_bytes": 2000}])
def test_limits_say_how_to_raise_them(write, limit):
    assert f"Limits({next(iter(limit))}=...)" in refusal(write(sample()), **limit)


def test_the_decompressed_size_is_limited():
    data = archive(zip_members(tensor(np.zeros(10_000))), zipfile.ZIP_DEFLATED)
    assert "BURNGEN_MAX_DECOMPRESSED_BYTES" in refusal(data, decompressed_bytes=30_000)


def test_a_flipped_bit_in_the_weights_is_caught():
    data = zip_file(tensor([1234.5]))
    assert "CRC" in refusal(data.replace(np.float32(1234.5).tobytes(), b"\0\0\0\0"))


@both_formats
def test_the_data_is_held_once(write):
    storage = Storage(np.ones(1 << 22, "float32"))
    data = write([view(storage, start, (1 << 21,), (1,)) for start in range(4)])
    assert peak_bytes(lambda: read(data)) < 1.2 * storage.values.nbytes


@both_formats
def test_every_truncation_is_refused(write):
    data = write({"w": tensor([1, 2])})
    for length in range(len(data)):
        refusal(data[:length])


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randrange(len(data)), rng.randrange(len(data))
        patch = rng.choice([rng.randbytes(1), b"\xff", b"\0", data[source : source + 6]])
        data[at : at + rng.choice([len(patch), len(patch), 0, 4])] = patch
    return bytes(data)


@pytest.mark.parametrize("target", ["archive", "deflated", "pickle", "legacy"])
def test_fuzzing_raises_only_recorder_errors(target, rounds=400):
    rng, members = random.Random(0), zip_members(sample(), protocol=4)
    whole = {
        "archive": archive(members),
        "deflated": archive(members, zipfile.ZIP_DEFLATED),
        "pickle": members["data.pkl"],
        "legacy": legacy_file(sample()),
    }[target]
    refused = 0
    for _ in range(rounds):
        data = mutated(whole, rng)
        try:
            read(archive(members | {"data.pkl": data}) if target == "pickle" else data)
        except RecorderError as error:
            assert str(error).isprintable()
            refused += 1
    assert 0 < refused < rounds
