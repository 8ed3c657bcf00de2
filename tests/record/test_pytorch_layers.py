"""PyTorch's own state dicts of small layers load strictly into the built-in ones."""

import numpy as np
import pytest

from burngen import LoadingError, Module, Param, Tensor, module, nn
from burngen.record import PyTorchFileRecorder, load_tensors


def net(**fields):
    """A module with these fields."""
    annotations = {name: type(value) for name, value in fields.items()}
    return module(type("Net", (Module,), {"__annotations__": annotations}))(**fields)


def pair(kind):
    return net(conv1=kind(2, 2, 2), conv2=kind(2, 2, 2, bias=False))


def two_linears():
    return net(fc1=nn.Linear(2, 3), fc2=nn.Linear(3, 4, bias=False))


def buffer(shape, dtype):
    return Param(Tensor(np.zeros(shape, dtype)))


def with_gaps():
    layers = [layer for _ in range(5) for layer in (nn.Conv2d(2, 2, 3), nn.Relu())]
    return net(fc=nn.Sequential(*layers))


MODULES = {
    "batch_norm2d": lambda: net(norm1=nn.BatchNorm(5)),
    "boolean": lambda: net(buffer=buffer(3, bool)),
    "buffer": lambda: net(buffer=buffer((3, 3), "float32")),
    "conv1d": lambda: pair(nn.Conv1d),
    "conv2d": lambda: pair(nn.Conv2d),
    "conv_transpose2d": lambda: pair(nn.ConvTranspose2d),
    "debug_test": lambda: net(test=buffer(4, "float32")),
    "embedding": lambda: net(embed=nn.Embedding(10, 3)),
    "enum_depthwise_false": lambda: net(conv=nn.Conv2d(2, 2, 3)),
    "enum_depthwise_true": lambda: net(
        conv=net(dconv=nn.Conv2d(2, 2, 3, groups=2), pconv=nn.Conv2d(2, 2, 1))
    ),
    "group_norm": lambda: net(norm1=nn.GroupNorm(2, 6)),
    "integer": lambda: net(buffer=buffer(3, "int32")),
    "key_remap": lambda: net(conv=pair(nn.Conv2d)),
    "layer_norm": lambda: net(norm1=nn.LayerNorm(2)),
    "linear": two_linears,
    "linear_with_bias": lambda: net(fc1=nn.Linear(2, 3)),
    "missing_module_field": lambda: net(conv1=nn.Conv2d(2, 2, 2)),
    "non_contiguous_indexes": with_gaps,
    "test_int": lambda: net(test=buffer(3, "int32")),
    "top_level_key": lambda: net(conv1=nn.Conv2d(2, 2, 2)),
    "weights_with_config": two_linears,
}
KEYS = {"top_level_key": "my_state_dict", "weights_with_config": "my_model"}


@pytest.mark.parametrize("name", MODULES)
def test_layers_load_strictly(fixtures, name):
    file, recorder = fixtures / f"pytorch/layers/{name}.pt", PyTorchFileRecorder(key=KEYS.get(name))
    stored = {k: v for k, v in load_tensors(file, recorder).items() if "num_batches" not in k}
    loaded = MODULES[name]().load_file(file, recorder).state_dict()
    # These layers keep their tensors in PyTorch's order, and only a Linear's is transposed.
    for (path, expected), found in zip(stored.items(), loaded.values(), strict=True):
        is_linear = path.startswith("fc") and expected.ndim == 2
        np.testing.assert_array_equal(found, expected.T if is_linear else expected, path)


def test_a_nested_file_without_its_key_says_which_key(fixtures):
    with pytest.raises(LoadingError, match=r"key=.my_state_dict"):
        MODULES["top_level_key"]().load_file(fixtures / "pytorch/layers/top_level_key.pt")
