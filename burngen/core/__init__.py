"""Parameters, running state, the fields of a module, and the walks over them."""

from burngen.core.ids import ParamId as ParamId
from burngen.core.param import Param as Param
from burngen.core.quantization import Quantizer as Quantizer
from burngen.core.schema import field as field
from burngen.core.state import RunningState as RunningState
from burngen.core.surgery import map_modules as map_modules
from burngen.core.surgery import replace as replace
from burngen.core.surgery import zip_map as zip_map
from burngen.core.torch_names import TorchName as TorchName
from burngen.core.tree import named_modules as named_modules
from burngen.core.visitors import ModuleMapper as ModuleMapper
from burngen.core.visitors import ModuleVisitor as ModuleVisitor
from burngen.core.visitors import ModuleVisitorMut as ModuleVisitorMut
