"""Burn's module system for Python: readable generated code, on NumPy and JAX."""

from burngen import nn, optim, record
from burngen._version import __version__
from burngen.backend import Device, default_device, set_backend, use_backend
from burngen.core import (
    Forward,
    Module,
    ModuleMapper,
    ModuleVisitor,
    ModuleVisitorMut,
    Param,
    ParamId,
    Quantizer,
    RunningState,
    TorchName,
    field,
    replace,
    zip_map,
)
from burngen.derive import module, source
from burngen.errors import BurngenError, BurngenWarning, LoadingError, RecorderError
from burngen.optim.checkpoint import load_checkpoint, save_checkpoint
from burngen.tensor import (
    Gradients,
    Tensor,
    concat,
    maximum,
    minimum,
    no_grad,
    primitive,
    seed,
    stack,
    use_key,
    where,
)
from burngen.transforms import jit, merge, shard, split

__all__ = [
    "BurngenError",
    "BurngenWarning",
    "Device",
    "Forward",
    "Gradients",
    "LoadingError",
    "Module",
    "ModuleMapper",
    "ModuleVisitor",
    "ModuleVisitorMut",
    "Param",
    "ParamId",
    "Quantizer",
    "RecorderError",
    "RunningState",
    "Tensor",
    "TorchName",
    "__version__",
    "concat",
    "default_device",
    "field",
    "jit",
    "load_checkpoint",
    "maximum",
    "merge",
    "minimum",
    "module",
    "nn",
    "no_grad",
    "optim",
    "primitive",
    "record",
    "replace",
    "save_checkpoint",
    "seed",
    "set_backend",
    "shard",
    "source",
    "split",
    "stack",
    "use_backend",
    "use_key",
    "where",
    "zip_map",
]
