"""Loss scaling, which keeps small gradients from becoming 0 in float16."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, TypeVar

from burngen.backend import DeviceLike, is_tracer
from burngen.backend.context import all_or_nothing, override
from burngen.backend.tracing import require
from burngen.base import Module
from burngen.core import field
from burngen.core.must_use import warn_if_unused
from burngen.derive import module
from burngen.errors import ArgumentError, DeviceError, GradientError
from burngen.optim import half_copy, overflow
from burngen.optim.gradients import GradientsParams, beside, paths_by_id
from burngen.optim.optimizer import Optimizer
from burngen.tensor import Tensor, where
from burngen.tensor.ops import settings

M = TypeVar("M")

# Neither 0 nor inf could be left again by halving or doubling.
_LEAST, _MOST = 2.0**-24, 2.0**64


@module
class LossScaler(Module):
    """Scales a loss up for `backward`, and skips each step whose gradients are not finite.

        grads = scaler.gradients(loss, model)
        model = scaler.step(optimizer, model, grads)

    It changes in place. Pass it to `bg.jit` and `bg.save_checkpoint` as any other module.

    Args:
        scale: The first factor. A skipped step halves it.
        growth_interval: After so many steps in a row without a skip, it doubles.
    """

    scale: Tensor = field(persistent=True)
    good_steps: Tensor = field(persistent=True)
    growth_interval: int

    _unstated = ("growth_interval",)  # It acts only in training.

    def __init__(
        self,
        scale: float = 65536.0,
        *,
        growth_interval: int = 2000,
        device: DeviceLike | None = None,
    ) -> None:
        scale = settings.number("LossScaler", "scale", scale, least=_LEAST, most=_MOST)
        self.scale, self.good_steps = Tensor(scale, "float32", device), Tensor(0, "int32", device)
        self.growth_interval = settings.count("LossScaler", "growth_interval", growth_interval)

    def gradients(self, loss: Tensor, model: Any) -> GradientsParams:
        """The gradients of `loss`, with the scale taken out again. What overflowed is nan.

        If the forward pass overflowed, all are nan, and the running states of `model` go back to
        what they were before it.

        A nan or inf in a persistent `Tensor` field raises, since an assignment cannot be taken
        back.
        """
        if loss.device.backend != self.scale.device.backend:
            raise DeviceError(
                f"LossScaler: the loss is on {loss.device}, and the scaler on {self.scale.device}. "
                "Move the scaler with to_device()."
            )
        grads = GradientsParams.from_grads((loss * beside(self.scale, loss)).backward(), model)
        sound = ~overflow.take_back(loss, model)
        grads._copy = half_copy.refreshed(grads._copy, model)

        def unscaled(grad: Tensor) -> Tensor:
            # `clip_value` would pass an infinity off as a finite gradient, and leaves nan as it is.
            usable = grad.isfinite() & beside(sound, grad)
            return where(usable, grad / beside(self.scale, grad), math.nan)

        return grads._widened()._each(unscaled)

    def step(self, optimizer: Optimizer, model: M, grads: GradientsParams) -> M:
        """`optimizer.step(model, grads)`, and then the next scale.

        Unless all gradients are finite, the parameters and the optimizer's state stay as they
        were. Its schedule still moves on.

        It takes no dict. With `jax.grad`, differentiate `loss * scaler.scale`, and pass
        `GradientsParams.from_grads(grads, model) / scaler.scale`.

        Raises:
            GradientError: They are not finite even at the scale `2**-24`, so scaling cannot help.
        """
        if isinstance(grads, Mapping):  # A guess either way would be wrong by the whole scale.
            raise ArgumentError(
                "LossScaler.step cannot tell whether a dict of gradients still has the scale in "
                "it. Differentiate loss * scaler.scale, and pass "
                "optim.GradientsParams.from_grads(grads, model) / scaler.scale."
            )
        if not isinstance(optimizer, Optimizer) or not isinstance(grads, GradientsParams):
            raise ArgumentError(
                "LossScaler.step takes an optimizer, the model and the gradients, got "
                f"{', '.join(type(x).__name__ for x in (optimizer, model, grads))}."
            )
        warn_if_unused("step", keep="model = scaler.")
        checks = (beside(grad.isfinite().all(), self.scale) for grad in grads._live.values())
        finite = functools.reduce(operator.and_, checks, self.scale.isfinite())
        _check_recoverable(finite | (self.scale > _LEAST), model, grads)
        good = where(finite, self.good_steps + 1, 0)
        grows = good >= self.growth_interval
        scale = self.scale * where(finite, where(grows, 2.0, 1.0), 0.5)

        def step() -> M:
            # The condition is no argument of `step`, since a subclass may have overridden that.
            with override(step_condition=finite):
                stepped = optimizer.step(model, grads)
            self.scale, self.good_steps = scale.clip(_LEAST, _MOST), where(grows, 0, good)
            return stepped

        return all_or_nothing(step)


def _check_recoverable(recoverable: Tensor, model: Any, grads: GradientsParams) -> None:
    message = (
        "LossScaler.step: {} not finite even at the least scale, so no step can be taken. Look for "
        "nan in the data, or a sqrt, log or division at 0. If the forward pass overflows in "
        "float16, use bfloat16."
    )
    if is_tracer(holds := recoverable._array):
        require(holds, message.format("a gradient is"), error=GradientError, always=True)
    elif not recoverable:
        broken = {id for id, grad in grads.items() if not grad.isfinite().all()}
        paths = (known[0] for id, known in paths_by_id(model).items() if id in broken)
        raise GradientError(message.format(f"the gradient of {next(paths, 'a parameter')} is"))
