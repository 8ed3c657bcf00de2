"""Modules, parameters and running state, and everything that works on them."""

from burngen.core.ids import ParamId
from burngen.core.module import Forward, Module
from burngen.core.param import Param
from burngen.core.quantization import Quantizer
from burngen.core.schema import field
from burngen.core.state import RunningState
from burngen.core.surgery import replace, zip_map
from burngen.core.torch_names import TorchName
from burngen.core.visitors import ModuleMapper, ModuleVisitor, ModuleVisitorMut

__all__ = [
    "Forward",
    "Module",
    "ModuleMapper",
    "ModuleVisitor",
    "ModuleVisitorMut",
    "Param",
    "ParamId",
    "Quantizer",
    "RunningState",
    "TorchName",
    "field",
    "replace",
    "zip_map",
]
