"""The built-in optimizers, with Burn's defaults and its names for their state."""

from __future__ import annotations

from burngen.errors import ArgumentError, ShapeError
from burngen.optim.adam_step import adam_step
from burngen.optim.decay import Decaying, WeightDecay, checked
from burngen.optim.optimizer import LearningRate, Scalar
from burngen.optim.schedules import check_settings
from burngen.optim.store import State
from burngen.tensor import Tensor
from burngen.tensor.ops import settings


def _zeros(param: Tensor, *names: str) -> State:
    return {name: Tensor.zeros(param.shape, param.dtype, param.device) for name in names}


def _penalized(grad: Tensor, param: Tensor, weight_decay: float) -> Tensor:
    return grad + weight_decay * param if weight_decay else grad


def _with_momentum(rule: Sgd | Muon, g: Tensor, state: State, time: Scalar) -> tuple[Tensor, State]:
    """The direction of the step, and the new state. The first velocity is the gradient itself."""
    v = rule.momentum * state["velocity"] + (1 - rule.dampening * (time > 1)) * g
    return g + rule.momentum * v if rule.nesterov else v, {"velocity": v}


class Sgd(Decaying):
    """Gradient descent: `v = momentum * v + (1 - dampening) * g` and `p -= lr * v`.

    The first velocity is the gradient itself. With `nesterov` the step is `g + momentum * v`.
    `dampening` applies only with momentum, and defaults to Burn's 0.1 where PyTorch has 0.
    `weight_decay * p` is added to the gradient.
    """

    elementwise = True
    _burn_record = "Sgd"

    def __init__(
        self,
        lr: LearningRate,
        *,
        momentum: float = 0.0,
        dampening: float = 0.1,
        nesterov: bool = False,
        weight_decay: WeightDecay = 0.0,
    ) -> None:
        super().__init__(lr)
        self.momentum, self.dampening, self.nesterov = momentum, dampening, nesterov
        self.weight_decay = checked(self, weight_decay)
        check_settings(self, "momentum", "dampening", below=1)
        if nesterov and not momentum:
            raise ArgumentError("Sgd: nesterov=True needs a momentum, such as momentum=0.9.")

    def init(self, param: Tensor) -> State:
        return _zeros(param, "velocity") if self.momentum else {}

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        g = _penalized(grad, param, self.weight_decay)
        if not self.momentum:
            return param - lr * g, state
        step, state = _with_momentum(self, g, state, time)
        return param - lr * step, state


class Adam(Decaying):
    """Adam (Kingma and Ba): `p -= lr * m / (sqrt(v) + epsilon)`, with both moments bias-corrected.

    `epsilon` defaults to Burn's 1e-5 where PyTorch has 1e-8. `weight_decay * p` is added to the
    gradient.
    """

    elementwise = True
    _burn_record = "Adam"

    def __init__(
        self,
        lr: LearningRate,
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-5,
        weight_decay: WeightDecay = 0.0,
    ) -> None:
        super().__init__(lr)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.weight_decay = checked(self, weight_decay)
        check_settings(self, "beta_1", "beta_2", below=1)
        check_settings(self, "epsilon")

    def init(self, param: Tensor) -> State:
        return _zeros(param, "moment_1", "moment_2")

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        return self._descend(param, _penalized(grad, param, self.weight_decay), state, lr, time)

    def _descend(
        self, param: Tensor, g: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        # The bias corrections go into the scalars, which saves two passes over the tensors.
        root = (1 - self.beta_2**time) ** 0.5
        size = lr * root / (1 - self.beta_1**time)
        m, v, betas = state["moment_1"], state["moment_2"], (self.beta_1, self.beta_2)
        param, m, v = adam_step(param, g, m, v, betas, size, self.epsilon * root)
        return param, {"moment_1": m, "moment_2": v}


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter): also `p -= lr * weight_decay * p`.

    `weight_decay` defaults to Burn's 1e-4 where PyTorch has 1e-2. As in every built-in optimizer,
    it may be a dict from globs to numbers, which is matched as that of `lr` is.
    """

    elementwise = True
    _burn_record = "Adam"

    def __init__(
        self,
        lr: LearningRate,
        *,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-5,
        weight_decay: WeightDecay = 1e-4,
    ) -> None:
        super().__init__(
            lr, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon, weight_decay=weight_decay
        )

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        return self._descend(param * (1 - lr * self.weight_decay), grad, state, lr, time)


class RmsProp(Decaying):
    """RMSProp: `s = alpha * s + (1 - alpha) * g**2` and `p -= lr * g / (sqrt(s) + epsilon)`.

    `centered` subtracts the square of the gradient's running mean from `s`. The steps gather
    `momentum`, which defaults to Burn's 0.9 where PyTorch has 0. `weight_decay * p` is added to
    the gradient.
    """

    elementwise = True
    _burn_record = "RmsProp"

    def __init__(
        self,
        lr: LearningRate,
        *,
        alpha: float = 0.99,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        centered: bool = False,
        weight_decay: WeightDecay = 0.0,
    ) -> None:
        super().__init__(lr)
        self.alpha, self.momentum, self.epsilon = alpha, momentum, epsilon
        self.centered, self.weight_decay = centered, checked(self, weight_decay)
        check_settings(self, "alpha", "momentum", below=1)
        check_settings(self, "epsilon")

    def init(self, param: Tensor) -> State:
        wanted = {"square_avg": True, "grad_avg": self.centered, "buf": self.momentum}
        return _zeros(param, *(name for name, needed in wanted.items() if needed))

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        g = _penalized(grad, param, self.weight_decay)
        s = state["square_avg"] = self.alpha * state["square_avg"] + (1 - self.alpha) * (g * g)
        if self.centered:
            mean = state["grad_avg"] = self.alpha * state["grad_avg"] + (1 - self.alpha) * g
            s = (s - mean * mean).maximum(0)  # Rounding can take a steady gradient's below zero.
        step = g / (s.sqrt() + self.epsilon)
        if self.momentum:
            step = state["buf"] = self.momentum * state["buf"] + step
        return param - lr * step, state


class AdaGrad(Decaying):
    """AdaGrad (Duchi et al.): `s += g**2` and `p -= lr * g / (sqrt(s) + epsilon)`.

    Update number `t` divides `lr` by `1 + (t - 1) * lr_decay`. `weight_decay * p` is added to the
    gradient.
    """

    elementwise = True
    _burn_record = "AdaGrad"

    def __init__(
        self,
        lr: LearningRate,
        *,
        lr_decay: float = 0.0,
        epsilon: float = 1e-5,
        weight_decay: WeightDecay = 0.0,
    ) -> None:
        super().__init__(lr)
        self.lr_decay, self.epsilon = lr_decay, epsilon
        self.weight_decay = checked(self, weight_decay)
        check_settings(self, "lr_decay", "epsilon")

    def init(self, param: Tensor) -> State:
        return _zeros(param, "sum")

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        g = _penalized(grad, param, self.weight_decay)
        s = state["sum"] + g * g
        size = lr / (1 + (time - 1) * self.lr_decay)
        return param - size * g / (s.sqrt() + self.epsilon), {"sum": s}


class Muon(Decaying):
    """Muon (Jordan et al.): Sgd's momentum, made nearly orthogonal, for matrices only.

    `ns_steps` of the Newton-Schulz iteration bring the step's singular values near 1. For a
    parameter of shape `[a, b]`, `adjust_lr_fn` then multiplies `lr` by `sqrt(max(1, a / b))`
    ("original") or by `0.2 * sqrt(max(a, b))` ("match_rms_adamw", to reuse AdamW's rate).
    `weight_decay` is decoupled as in AdamW, and defaults to Burn's 0 where PyTorch has 0.1.

    Give biases, norms, embeddings and the head to another optimizer.
    """

    _burn_record = "Muon"

    def __init__(
        self,
        lr: LearningRate,
        *,
        momentum: float = 0.95,
        dampening: float = 0.0,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        ns_steps: int = 5,
        epsilon: float = 1e-7,
        weight_decay: WeightDecay = 0.0,
        adjust_lr_fn: str = "original",
    ) -> None:
        super().__init__(lr)
        self.momentum, self.dampening = momentum, dampening
        self.nesterov = settings.flag("Muon", "nesterov", nesterov)
        if not isinstance(ns_coefficients, tuple | list) or len(ns_coefficients) != 3:
            raise ArgumentError(
                f"Muon: ns_coefficients must be three numbers, got {ns_coefficients!r}."
            )
        self.ns_coefficients = tuple(
            settings.number("Muon", "ns_coefficients", each) for each in ns_coefficients
        )
        self.ns_steps = settings.count("Muon", "ns_steps", ns_steps, least=0)
        self.epsilon = settings.number("Muon", "epsilon", epsilon, above=0)
        self.weight_decay = checked(self, weight_decay)
        choices = ("original", "match_rms_adamw")
        self.adjust_lr_fn = settings.choice("Muon", "adjust_lr_fn", adjust_lr_fn, choices)
        check_settings(self, "momentum", "dampening", below=1)

    def init(self, param: Tensor) -> State:
        return _zeros(param, "velocity")

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        if param.ndim != 2:
            raise ShapeError(
                f"Muon updates only matrices, but a parameter of shape {param.shape} has a "
                "gradient. Move such gradients to a second GradientsParams, for AdamW: "
                "rest.register(param.id, grads.remove(param.id))."
            )
        step, state = _with_momentum(self, grad, state, time)
        rows, columns = param.shape
        # The iteration multiplies squares of the shorter side.
        step = self._orthogonal(step.T).T if rows > columns else self._orthogonal(step)
        if self.adjust_lr_fn == "original":
            size = max(1, rows / max(columns, 1)) ** 0.5
        else:
            size = 0.2 * max(rows, columns) ** 0.5
        return param * (1 - lr * self.weight_decay) - lr * size * step, state

    def _orthogonal(self, x: Tensor) -> Tensor:
        a, b, c = self.ns_coefficients
        x = x / (x * x).sum().sqrt().maximum(self.epsilon)
        for _ in range(self.ns_steps):
            square = x @ x.T
            x = a * x + (b * square + c * (square @ square)) @ x
        return x
