"""Burn's module system for Python: readable generated code, on NumPy and JAX."""

from burngen import _moved, nn, optim, record  # noqa: F401
from burngen._version import __version__
from burngen.backend import Device, default_device, set_backend, use_backend
from burngen.base import Forward, Module
from burngen.configs.base import Config
from burngen.core import (
    ModuleMapper,
    ModuleVisitor,
    ModuleVisitorMut,
    Param,
    ParamId,
    Quantizer,
    RunningState,
    TorchName,
    field,
    map_modules,
    named_modules,
    replace,
    zip_map,
)
from burngen.derive import config, module, source
from burngen.errors import BurngenError, BurngenWarning, ExportError, LoadingError, RecorderError
from burngen.inspection import capture, summary
from burngen.optim.checkpoint import load_checkpoint, read_checkpoint, save_checkpoint
from burngen.tensor import (
    Gradients,
    Tensor,
    concat,
    einsum,
    maximum,
    minimum,
    no_grad,
    primitive,
    seed,
    stack,
    use_key,
    where,
)
from burngen.tensor.precision import autocast
from burngen.transforms import jit, merge, remat, scan, shard, split

__all__ = [
    "BurngenError",
    "BurngenWarning",
    "Config",
    "Device",
    "ExportError",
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
    "autocast",
    "capture",
    "concat",
    "config",
    "default_device",
    "einsum",
    "field",
    "jit",
    "load_checkpoint",
    "map_modules",
    "maximum",
    "merge",
    "minimum",
    "module",
    "named_modules",
    "nn",
    "no_grad",
    "optim",
    "primitive",
    "read_checkpoint",
    "record",
    "remat",
    "replace",
    "save_checkpoint",
    "scan",
    "seed",
    "set_backend",
    "shard",
    "source",
    "split",
    "stack",
    "summary",
    "use_backend",
    "use_key",
    "where",
    "zip_map",
]
