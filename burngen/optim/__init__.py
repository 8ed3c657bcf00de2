"""Optimizers, gradients by parameter id, and learning-rate schedules."""

from typing import TYPE_CHECKING

from burngen.optim.gradients import GradientsParams
from burngen.optim.optimizer import Optimizer
from burngen.optim.rules import AdaGrad, Adam, AdamW, Muon, RmsProp, Sgd
from burngen.optim.schedules import (
    Constant,
    CosineDecay,
    ExponentialDecay,
    LinearWarmup,
    Noam,
    StepDecay,
)
from burngen.optim.store import OptimizerRecord

if TYPE_CHECKING:
    from burngen.optim.loss_scaler import LossScaler
else:

    def __getattr__(name):
        if name != "LossScaler":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from burngen.optim.loss_scaler import LossScaler  # Defining it imports Jinja.

        return LossScaler


__all__ = [
    "AdaGrad",
    "Adam",
    "AdamW",
    "Constant",
    "CosineDecay",
    "ExponentialDecay",
    "GradientsParams",
    "LinearWarmup",
    "LossScaler",
    "Muon",
    "Noam",
    "Optimizer",
    "OptimizerRecord",
    "RmsProp",
    "Sgd",
    "StepDecay",
]
