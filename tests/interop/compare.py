"""What it means for burngen and Burn to agree."""

import gzip
import re

import msgpack
import numpy as np


def assert_agrees(model, expected, *, version="0.18", tol=2e-5):
    """`model` computes the `expected` outputs, which that version of Burn gave."""
    actual = model.valid().outputs()
    assert actual.keys() == expected.keys()
    if version != "0.18":
        # Burn 0.20 changed the formula of the quiet softmax.
        actual.pop("quiet", None)
    for name, tensor in actual.items():
        found = tensor.numpy()
        assert found.shape == expected[name].shape, name
        slack = tol if found.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            found.astype("float32"), expected[name], rtol=slack, atol=slack, err_msg=name
        )


def content(path):
    """A file's bytes, without the compression, in which equal data may differ, or settings."""
    data = path.read_bytes()
    return without_settings(gzip.decompress(data) if path.suffix == ".gz" else data)


def without_settings(data):
    """A record's bytes with that one entry cut from its metadata. Burn writes no such entry."""
    if not data.startswith(start := b"\x83\xa8metadata"):
        return re.sub(rb',\s*"burngen\.settings": ?"(?:[^"\\]|\\.)*"', b"", data, count=1)
    metadata = msgpack.unpackb(data)["metadata"]
    rest = data.removeprefix(start + msgpack.packb(metadata))
    metadata.pop("burngen.settings", None)
    return start + msgpack.packb(metadata) + rest


def ids(model):
    return {path: param.id for path, param in model.named_params()}
