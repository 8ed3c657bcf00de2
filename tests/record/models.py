"""Small modules and helpers that the tests of files share."""

import numpy as np

from burngen import Module, Param, Tensor, field, module, nn, record

NAMED = ["mpk", "mpk.gz", "json", "json.gz", "bpk", "safetensors"]
FORMATS = [*NAMED, "bin", "bin.gz"]


def recorder_for(path, precision=None):
    """The recorder that the extension of `path` names."""
    kinds = [getattr(record, name) for name in record.__all__ if name.endswith("FileRecorder")]
    return next(kind for kind in kinds if str(path).endswith(kind.extension))(precision)


@module
class Mlp(Module):
    body: nn.Linear
    norm: nn.LayerNorm
    head: nn.Linear


def mlp(outputs=2, bias=True):
    return Mlp(nn.Linear(3, 3), nn.LayerNorm(3), nn.Linear(3, outputs, bias=bias))


@module
class Bag(Module):
    params: dict[str, Param]


def bag(**arrays):
    return Bag({name: Param(Tensor(a, dtype=np.asarray(a).dtype)) for name, a in arrays.items()})


@module
class Pair(Module):
    a: Param
    b: Param


def tied(values=(1.0, 2.0)):
    shared = Param(list(values))
    return Pair(shared, shared)


@module
class Mixed(Module):
    """One field of each sort that files treat differently."""

    stack: list[nn.Linear]
    pair: tuple[nn.Linear, nn.Relu]
    named: dict[str, nn.BatchNorm]
    choice: nn.Linear | nn.PRelu | nn.Relu
    absent: nn.Linear | None
    pool: nn.MaxPool2d | None
    counts: Param
    mask: Param
    kept: Tensor = field(persistent=True)
    unsaved: Tensor
    sizes: tuple[int, int] = (2, 3)


def mixed(fill=0, choice=None):
    return Mixed(
        stack=[nn.Linear(3, 3), nn.Linear(3, 2, bias=False)],
        pair=(nn.Linear(3, 3), nn.Relu()),
        named={"first": nn.BatchNorm(3)},
        choice=choice or nn.PRelu(),
        absent=None,
        pool=nn.MaxPool2d(2),
        counts=Param([fill, -fill, 7]),
        mask=Param([bool(fill), False, True]),
        kept=Tensor([0.5 + fill, 2, 3]),
        unsaved=Tensor([1.0 + fill, 2, 3]),
    )


def ids(model):
    return {path: param.id for path, param in model.named_params()}


def assert_same_arrays(actual, expected):
    """The same names, dtypes, shapes and bits."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        array = np.asarray(array)
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        assert actual[name].tobytes() == array.tobytes(), name


def assert_same(actual, expected):
    assert_same_arrays(actual.state_dict(), expected.state_dict())
