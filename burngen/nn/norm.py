"""Normalisation layers. All divide by `sqrt(variance + epsilon)`, with the biased variance."""

from burngen.backend import DeviceLike
from burngen.core import Module, Param, RunningState, TorchName
from burngen.derive import module
from burngen.errors import ArgumentError
from burngen.nn import init
from burngen.nn.blame import names_layer
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import inputs, norm, settings


@module
class LayerNorm(Module):
    """Standardise the last axis of `[..., d_model]`, then multiply by `gamma` and add `beta`.

    `gamma` starts at 1 and `beta` at 0. PyTorch calls them `weight` and `bias`.
    """

    gamma: Param
    beta: Param
    epsilon: float

    def __init__(
        self,
        d_model: int,
        epsilon: float = 1e-5,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        shape = (settings.count("LayerNorm", "d_model", d_model),)
        self.gamma = init.maker("LayerNorm", init.Ones(), dtype, device)(shape)
        self.beta = init.maker("LayerNorm", init.Zeros(), dtype, device)(shape)
        self.epsilon = settings.number("LayerNorm", "epsilon", epsilon, least=0)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return norm.layer_norm(x, self.gamma, self.beta, self.epsilon)

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "gamma"), TorchName("bias", "beta")]


@module
class RmsNorm(Module):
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

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return norm.rms_norm(x, self.gamma, self.epsilon)

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "gamma")]


@module
class GroupNorm(Module):
    """Standardise each of `num_groups` runs of channels of `[batch, num_channels, ...]`.

    If `affine`, each channel is then multiplied by `gamma` (at first 1) and shifted by `beta` (0).
    """

    gamma: Param | None
    beta: Param | None
    num_groups: int
    num_channels: int
    epsilon: float
    affine: bool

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
        self.num_groups = settings.count("GroupNorm", "num_groups", num_groups)
        self.num_channels = settings.count("GroupNorm", "num_channels", num_channels)
        if num_channels % num_groups:
            raise ArgumentError(
                f"GroupNorm: num_groups must divide num_channels, got {num_groups} and "
                f"{num_channels}."
            )
        self.epsilon = settings.number("GroupNorm", "epsilon", epsilon, least=0)
        self.affine = settings.flag("GroupNorm", "affine", affine)
        shape = (self.num_channels,)
        self.gamma = init.maker("GroupNorm", init.Ones(), dtype, device)(shape) if affine else None
        self.beta = init.maker("GroupNorm", init.Zeros(), dtype, device)(shape) if affine else None

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        inputs.channels("GroupNorm", x, self.num_channels)
        return norm.group_norm(x, self.num_groups, self.gamma, self.beta, self.epsilon)

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "gamma"), TorchName("bias", "beta")]


@module
class BatchNorm(Module):
    """Standardise each channel of `[batch, num_features, ...]`, then apply `gamma` and `beta`.

    While training it uses the batch's statistics, and moves the stored ones toward them:
    `running = (1 - momentum) * running + momentum * batch`. After `valid()`, or when frozen, it
    uses the stored ones and keeps them. `gamma` and the variance start at 1, `beta` and the mean
    at 0.

    As in Burn, the stored variance is the biased one (PyTorch stores the unbiased), and a training
    batch with a single value per channel gives `beta` (PyTorch raises).
    """

    gamma: Param
    beta: Param
    running_mean: RunningState
    running_var: RunningState
    momentum: float
    epsilon: float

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
        self.running_mean = RunningState(Tensor.zeros(shape, dtype=dtype, device=device))
        self.running_var = RunningState(Tensor.ones(shape, dtype=dtype, device=device))
        self.momentum = settings.number("BatchNorm", "momentum", momentum, least=0, most=1)
        self.epsilon = settings.number("BatchNorm", "epsilon", epsilon, least=0)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.running_mean.is_frozen:
            mean, var = self.running_mean.value_sync(), self.running_var.value_sync()
            return norm.batch_norm(x, mean, var, self.gamma, self.beta, self.epsilon)
        out, mean, var = norm.batch_norm_training(x, self.gamma, self.beta, self.epsilon)
        for state, batch in ((self.running_mean, mean), (self.running_var, var)):
            # Not value_sync: replicas in other threads must all start from the same value.
            running = state.value()
            state.update(norm.moving_average(running, batch, self.momentum))
        return out

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "gamma"), TorchName("bias", "beta")]
