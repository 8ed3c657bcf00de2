"""Tensors, their operations with gradient rules, and the tape."""

from burngen.tensor import methods as methods
from burngen.tensor.grad_mode import no_grad
from burngen.tensor.gradients import Gradients
from burngen.tensor.ops.arithmetic import maximum, minimum, where
from burngen.tensor.ops.einsum import einsum
from burngen.tensor.ops.linalg import linear, matmul
from burngen.tensor.ops.reductions import log_softmax, softmax
from burngen.tensor.ops.shapes import concat, stack
from burngen.tensor.primitive import primitive
from burngen.tensor.quantized import QuantizedTensor, quantize
from burngen.tensor.random import seed, use_key
from burngen.tensor.tape import leaf
from burngen.tensor.tensor import Tensor, wrap

__all__ = [
    "Gradients",
    "QuantizedTensor",
    "Tensor",
    "concat",
    "einsum",
    "leaf",
    "linear",
    "log_softmax",
    "matmul",
    "maximum",
    "minimum",
    "no_grad",
    "primitive",
    "quantize",
    "seed",
    "softmax",
    "stack",
    "use_key",
    "where",
    "wrap",
]
