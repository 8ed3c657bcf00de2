"""Optimizers, gradients by parameter id, and learning-rate schedules."""

from burngen.optim.gradients import GradientsParams
from burngen.optim.optimizer import Optimizer, OptimizerRecord
from burngen.optim.rules import AdaGrad, Adam, AdamW, RmsProp, Sgd
from burngen.optim.schedules import (
    Constant,
    CosineDecay,
    ExponentialDecay,
    LinearWarmup,
    StepDecay,
)

__all__ = [
    "AdaGrad",
    "Adam",
    "AdamW",
    "Constant",
    "CosineDecay",
    "ExponentialDecay",
    "GradientsParams",
    "LinearWarmup",
    "Optimizer",
    "OptimizerRecord",
    "RmsProp",
    "Sgd",
    "StepDecay",
]
