"""Parameters, running state, the fields of a module, and the walks over them."""

from burngen.core.ids import ParamId
from burngen.core.param import Param
from burngen.core.quantization import Quantizer
from burngen.core.schema import field
from burngen.core.state import RunningState
from burngen.core.surgery import map_modules, replace, zip_map
from burngen.core.torch_names import TorchName
from burngen.core.tree import named_modules
from burngen.core.visitors import ModuleMapper, ModuleVisitor, ModuleVisitorMut

__all__ = [
    "ModuleMapper",
    "ModuleVisitor",
    "ModuleVisitorMut",
    "Param",
    "ParamId",
    "Quantizer",
    "RunningState",
    "TorchName",
    "field",
    "map_modules",
    "named_modules",
    "replace",
    "zip_map",
]
