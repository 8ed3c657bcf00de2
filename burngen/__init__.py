"""Burn's module system for Python: readable generated code, on NumPy and JAX."""

from typing import TYPE_CHECKING

from burngen import _moved  # noqa: F401
from burngen import nn as nn
from burngen import optim as optim
from burngen import record as record
from burngen._version import __version__ as __version__
from burngen.backend import Device as Device
from burngen.backend import default_device as default_device
from burngen.backend import set_backend as set_backend
from burngen.backend import use_backend as use_backend
from burngen.base import Forward as Forward
from burngen.base import Module as Module
from burngen.configs.base import Config as Config
from burngen.core import ModuleMapper as ModuleMapper
from burngen.core import ModuleVisitor as ModuleVisitor
from burngen.core import ModuleVisitorMut as ModuleVisitorMut
from burngen.core import Param as Param
from burngen.core import ParamId as ParamId
from burngen.core import Quantizer as Quantizer
from burngen.core import RunningState as RunningState
from burngen.core import TorchName as TorchName
from burngen.core import field as field
from burngen.core import map_modules as map_modules
from burngen.core import named_modules as named_modules
from burngen.core import replace as replace
from burngen.core import zip_map as zip_map
from burngen.derive import config as config
from burngen.derive import module as module
from burngen.derive import source as source
from burngen.errors import BurngenError as BurngenError
from burngen.errors import BurngenWarning as BurngenWarning
from burngen.errors import ExportError as ExportError
from burngen.errors import LoadingError as LoadingError
from burngen.errors import RecorderError as RecorderError
from burngen.inspection import capture as capture
from burngen.inspection import summary as summary
from burngen.optim.checkpoint import load_checkpoint as load_checkpoint
from burngen.optim.checkpoint import read_checkpoint as read_checkpoint
from burngen.optim.checkpoint import save_checkpoint as save_checkpoint
from burngen.tensor import Gradients as Gradients
from burngen.tensor import Tensor as Tensor
from burngen.tensor import concat as concat
from burngen.tensor import einsum as einsum
from burngen.tensor import maximum as maximum
from burngen.tensor import minimum as minimum
from burngen.tensor import no_grad as no_grad
from burngen.tensor import primitive as primitive
from burngen.tensor import seed as seed
from burngen.tensor import stack as stack
from burngen.tensor import use_key as use_key
from burngen.tensor import where as where
from burngen.tensor.precision import autocast as autocast
from burngen.transforms import jit as jit
from burngen.transforms import merge as merge
from burngen.transforms import remat as remat
from burngen.transforms import scan as scan
from burngen.transforms import shard as shard
from burngen.transforms import split as split

if not TYPE_CHECKING:  # Checkers know the public names by their `as`.
    # An import also binds the name of its package here, so only classes and functions are taken.
    _callables = [name for name, value in globals().items() if callable(value)]
    __all__ = sorted([*_callables, "__version__", "nn", "optim", "record"])
