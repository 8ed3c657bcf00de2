"""Dropout."""

from burngen.backend import Array
from burngen.tensor import Tensor
from burngen.tensor.operands import as_tensor
from burngen.tensor.operation import op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.public import public
from burngen.tensor.retention import reads


@public
def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """If `training`, zero each element with probability `p` and divide the rest by `1 - p`.

    In a module, pass `training=self.training`, or use the Dropout layer.
    """
    p = settings.number("dropout", "p", p, least=0, most=1)
    if not settings.flag("dropout", "training", training) or p == 0:
        return as_tensor(x)
    x = inputs.floats("dropout", x)
    kept = Tensor.random(x.shape, "bernoulli", p=1 - p, dtype=bool, device=x.device)
    return _dropout(x, kept, scale=1 / (1 - p) if p < 1 else 0.0)


@op(promote="float", keep=[1])
def _dropout(x: Array, kept: Array, *, scale: float) -> Array:
    out = x * kept
    out *= scale
    return out


@_dropout.vjp
@reads("kept")
def _dropout_vjp(
    grad: Array, out: Array, x: Array, kept: Array, *, scale: float
) -> tuple[Array, None]:
    result = grad * kept
    result *= scale
    return result, None
