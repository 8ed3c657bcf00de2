"""Normalisation layers. Those with an epsilon divide by `sqrt(biased variance + epsilon)`."""

from collections.abc import Sequence

from burngen.backend import DeviceLike
from burngen.base import Module
from burngen.core import Param, RunningState, TorchName
from burngen.derive import module, typed
from burngen.nn import init
from burngen.tensor import Tensor
from burngen.tensor.dtypes import FLOAT32, DTypeLike, is_half
from burngen.tensor.ops import inputs, norm, settings


class _Affine(Module):
    """A norm that ends by multiplying with `gamma` and adding `beta`."""

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "gamma"), TorchName("bias", "beta")]


@module
class LayerNorm(_Affine, typed.LayerNorm):
    """Standardise the last axis of `[..., d_model]`, then multiply by `gamma` and add `beta`.

    `gamma` starts at 1 and `beta` at 0. PyTorch calls them `weight` and `bias`. With `bias=False`
    there is no `beta`. A tuple as `d_model` is the shape of several last axes, taken together.
    """

    gamma: Param
    beta: Param | None
    epsilon: float

    def __init__(
        self,
        d_model: int | Sequence[int],
        epsilon: float = 1e-5,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        sizes = d_model if isinstance(d_model, Sequence) and d_model else [d_model]
        shape = tuple(settings.count("LayerNorm", "d_model", size) for size in sizes)
        self.gamma = init.maker("LayerNorm", init.Ones(), dtype, device)(shape)
        zeros = init.maker("LayerNorm", init.Zeros(), dtype, device)
        self.beta = zeros(shape) if settings.flag("LayerNorm", "bias", bias) else None
        self.epsilon = settings.number("LayerNorm", "epsilon", epsilon, least=0)

    def forward(self, x: Tensor) -> Tensor:
        return norm.layer_norm(x, self.gamma, self.beta, self.epsilon)


@module
class RmsNorm(typed.RmsNorm):
    """`gamma * x / sqrt(mean(x^2) + epsilon)` over the last axis of `[..., d_model]`.

    `gamma` starts at 1. The mean is taken in at least float32.
    """

    gamma: Param
    epsilon: float

    def __init__(
        self,
        d_model: int,
        epsilon: float = 1e-5,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        shape = (settings.count("RmsNorm", "d_model", d_model),)
        self.gamma = init.maker("RmsNorm", init.Ones(), dtype, device)(shape)
        self.epsilon = settings.number("RmsNorm", "epsilon", epsilon, least=0)

    def forward(self, x: Tensor) -> Tensor:
        return norm.rms_norm(x, self.gamma, self.epsilon)

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "gamma")]


@module
class GroupNorm(_Affine, typed.GroupNorm):
    """Standardise each of `num_groups` runs of channels of `[batch, num_channels, ...]`.

    If `affine`, each channel is then multiplied by `gamma` (at first 1) and shifted by `beta` (0).
    """

    gamma: Param | None
    beta: Param | None
    num_groups: int
    num_channels: int
    epsilon: float
    affine: bool

    _unstated = ("num_channels", "affine")  # The tensors' shapes show them.

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "GroupNorm"
        self.num_channels = count = settings.count(place, "num_channels", num_channels)
        self.num_groups = settings.divisor(place, "num_groups", num_groups, "num_channels", count)
        self.epsilon = settings.number(place, "epsilon", epsilon, least=0)
        self.affine = settings.flag(place, "affine", affine)
        self.gamma = init.maker(place, init.Ones(), dtype, device)((count,)) if affine else None
        self.beta = init.maker(place, init.Zeros(), dtype, device)((count,)) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        inputs.channels("GroupNorm", x, self.num_channels)
        return norm.group_norm(x, self.num_groups, self.gamma, self.beta, self.epsilon)


@module
class InstanceNorm(_Affine, typed.InstanceNorm):
    """Standardise each channel of each sample of `[batch, num_channels, ...]`.

    If `affine`, each channel is then multiplied by `gamma` (at first 1) and shifted by `beta` (0).
    That is the default, as in Burn and unlike PyTorch. There are no running statistics.
    """

    gamma: Param | None
    beta: Param | None
    num_channels: int
    epsilon: float
    affine: bool

    _unstated = ("num_channels", "affine")  # The tensors' shapes show them.

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "InstanceNorm"
        self.num_channels = settings.count(place, "num_channels", num_channels)
        self.epsilon = settings.number(place, "epsilon", epsilon, least=0)
        self.affine = settings.flag(place, "affine", affine)
        self.gamma, self.beta = (
            init.maker(place, start, dtype, device)((self.num_channels,)) if affine else None
            for start in (init.Ones(), init.Zeros())
        )

    def forward(self, x: Tensor) -> Tensor:
        inputs.channels("InstanceNorm", x, self.num_channels)
        if x.ndim < 3:  # A single element would always become 0.
            axes = ["batch", self.num_channels, "length", "..."]
            raise inputs.misshapen("InstanceNorm", "an input", axes, x)
        return norm.group_norm(x, self.num_channels, self.gamma, self.beta, self.epsilon)


@module
class LocalResponseNorm(Module):
    """`x / (k + alpha * mean(x^2)) ** beta`, for `[batch, channels, ...]`.

    The mean is over the `size` channels around each one, and those past the ends count as zeros.
    An even `size` reaches further after the centre, as in Burn and ONNX; in PyTorch, before it.
    """

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def __post_init__(self) -> None:
        norm.response_settings("LocalResponseNorm", self.size, self.alpha, self.beta, self.k)

    def forward(self, x: Tensor) -> Tensor:
        return norm.local_response_norm(x, self.size, self.alpha, self.beta, self.k)


@module
class BatchNorm(_Affine, typed.BatchNorm):
    """Standardise each channel of `[batch, num_features, ...]`, then apply `gamma` and `beta`.

    While training it uses the batch's statistics, and moves the stored ones toward them:
    `running = (1 - momentum) * running + momentum * batch`. After `valid()`, or when frozen, it
    uses the stored ones and keeps them. `gamma` and the variance start at 1, `beta` and the mean
    at 0. The statistics of a half-precision layer are float32, where they neither overflow nor
    stall.

    As in Burn, the stored variance is the biased one (PyTorch stores the unbiased), and a training
    batch with a single value per channel gives `beta` (PyTorch raises).
    """

    gamma: Param
    beta: Param
    running_mean: RunningState
    running_var: RunningState
    momentum: float
    epsilon: float

    _unstated = ("momentum",)  # It acts only in training.

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        shape = (settings.count("BatchNorm", "num_features", num_features),)
        self.gamma = init.maker("BatchNorm", init.Ones(), dtype, device)(shape)
        self.beta = init.maker("BatchNorm", init.Zeros(), dtype, device)(shape)
        dtype = FLOAT32 if is_half(self.gamma.dtype) else dtype
        self.running_mean = RunningState(Tensor.zeros(shape, dtype=dtype, device=device))
        self.running_var = RunningState(Tensor.ones(shape, dtype=dtype, device=device))
        self.momentum = settings.number("BatchNorm", "momentum", momentum, least=0, most=1)
        self.epsilon = settings.number("BatchNorm", "epsilon", epsilon, least=0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.running_mean.is_frozen:
            mean, var = self.running_mean.value_sync(), self.running_var.value_sync()
            return norm.batch_norm(x, mean, var, self.gamma, self.beta, self.epsilon)
        out, mean, var = norm.batch_norm_training(x, self.gamma, self.beta, self.epsilon)
        for state, batch in ((self.running_mean, mean), (self.running_var, var)):
            # Not value_sync: replicas in other threads must all start from the same value.
            running = state.value()
            if is_half(running.dtype):  # A mapper cast it, or it comes from an older pickle.
                state._assign(running := running.astype(FLOAT32))
            state._update(norm.moving_average(running, batch, self.momentum), x.dtype)
        return out
