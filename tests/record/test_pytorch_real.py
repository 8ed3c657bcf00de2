"""The PyTorch reader on files that PyTorch wrote."""

import argparse
import warnings

import numpy as np
import pytest

from burngen.errors import BurngenWarning, RecorderError
from burngen.record import PyTorchFileRecorder, load_tensors
from tests.record.torch_files import read

KNOWN = {
    "bfloat16": [1.5, -2.5, 3.5],
    "bool": [True, False, True, True, False],
    "float16": [1.5, -2.25, 3.125],
    "float32": [1.0, 2.5, -3.7, 0.0],
    "float64": [1.1, 2.2, 3.3],
    "int8": [127, -128, 0, 50],
    "int16": [1000, -2000, 3000],
    "int32": [10, 20, -30],
    "int64": [100, -200, 300, 0],
    "uint8": [0, 128, 255, 42],
}


def real_files(fixtures):
    files = [*sorted(fixtures.glob("pytorch/*/*.pt")), fixtures / "burn/mnist.pt"]
    assert len(files) == 50
    return files


def test_every_file_opens(fixtures):
    for file in real_files(fixtures):
        assert read(file.read_bytes()), file.name


@pytest.mark.parametrize("dtype", KNOWN)
def test_dtypes(fixtures, dtype):
    found = read((fixtures / f"pytorch/reader/{dtype}.pt").read_bytes())["tensor"]
    assert found.dtype.name == dtype
    assert found.tobytes() == np.array(KNOWN[dtype], found.dtype).tobytes()


@pytest.mark.parametrize(
    ("file", "path", "expected"),
    [
        ("scalar", "tensor", 42),
        ("empty", "tensor", []),
        ("special_values", "tensor", [np.nan, np.inf, -np.inf, 0, 1]),
        ("tensor_2d", "tensor", [[1, 2], [3, 4], [5, 6]]),
        ("legacy_with_offsets", "tensor3", [3.0, 3.1, 3.2, 3.3, 3.4]),
        ("simple_legacy", "bias", [1, 1]),
    ],
)
def test_known_values(fixtures, file, path, expected):
    found = read((fixtures / f"pytorch/reader/{file}.pt").read_bytes())[path]
    np.testing.assert_array_equal(found, np.array(expected, "float32"), strict=True)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def flattened(torch, value, prefix=""):
    if isinstance(value, torch.Tensor):
        yield prefix[:-1] or "tensor", value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(torch, item, f"{prefix}{key}.")


def assert_same(torch, file, content):
    found, expected = read(file.read_bytes()), dict(flattened(torch, content))
    assert list(found) == list(expected)
    for path, tensor in expected.items():
        assert (f"torch.{found[path].dtype}", found[path].shape) == (
            str(tensor.dtype),
            tensor.shape,
        )
        dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
        assert found[path].tobytes() == dense.reshape(-1).view(torch.uint8).numpy().tobytes(), path


def test_every_file_matches_pytorch(torch, fixtures):
    for file in real_files(fixtures):
        assert_same(torch, file, torch.load(file, map_location="cpu", weights_only=True))


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_what_pytorch_saves_today(torch, tmp_path, zipped, protocol):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
    model(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    base, tagged = torch.randn(4, 6), torch.ones(2)
    tagged.note = "an attribute"
    complex_ = torch.randn(3, dtype=torch.complex64)
    content = {
        "model": model.state_dict(keep_vars=True),
        "optimizer": optimizer.state_dict(),
        "schedule": schedule.state_dict(),
        "notes": [argparse.Namespace(a=1), torch.__version__, base.shape, base.device, base.dtype],
        "views": [base, base.T, base[1:, ::2], base[2].expand(3, 6), base[:0], base[1, 1], tagged],
        "lazy": [complex_.conj(), torch.randn(3)._neg_view()],
        "dtypes": [base.abs().to(d) for d in (torch.bfloat16, torch.uint16, torch.float8_e4m3fn)],
    }
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    torch.save(content, tmp_path / "x.pt", **options)
    assert_same(torch, tmp_path / "x.pt", content)


def test_a_file_saved_without_checksums(torch, tmp_path):
    content = {"w": torch.randn(3)}
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(content, tmp_path / "x.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(torch, tmp_path / "x.pt", content)


def test_programs_are_refused_with_the_repair(torch, tmp_path):
    layer = torch.nn.Linear(2, 2)
    torch.save(layer, tmp_path / "zip.pt")
    torch.save(layer, tmp_path / "legacy.pt", _use_new_zipfile_serialization=False)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(layer).save(tmp_path / "script.pt")
    for name, cause in [
        ("zip", "whole pickled"),
        ("legacy", "whole pickled"),
        ("script", "Script"),
    ]:
        with pytest.raises(RecorderError, match=rf"{cause}.*state_dict\(\)"):
            read((tmp_path / f"{name}.pt").read_bytes())


@pytest.mark.parametrize("is_zip", [True, False])
def test_pytorchs_own_unreadable_tensors_block_only_themselves(is_zip, tmp_path):
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ones = torch.ones(2, 2)
        odd = {
            "sparse": ones.to_sparse(),
            "rows": ones.to_sparse_csr(),
            "int8": torch.quantize_per_tensor(ones, 0.5, 0, torch.qint8),
            "channels": torch.quantize_per_channel(ones, ones[0], ones[0].long(), 0, torch.quint8),
            "meta": torch.nn.Parameter(ones.to("meta")),
        }
        if is_zip:
            odd["narrow"] = ones.to(torch.float8_e4m3fnuz)
        saved = {"model": {**odd, "w": ones}, "whole": torch.nn.Linear(1, 1)}
        torch.save(saved, tmp_path / "m.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.warns(BurngenWarning, match="(?s)" + ".*".join(odd)):
        found = load_tensors(tmp_path / "m.pt", PyTorchFileRecorder(key="model"))
    assert {name: array.tolist() for name, array in found.items()} == {"w": [[1, 1], [1, 1]]}
