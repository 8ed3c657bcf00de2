"""A short training run with everything that has state. As a script, it resumes from a file."""

import sys

import numpy as np

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F


def build():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4), nn.Dropout(0.5), nn.Linear(4, 2))


def schedule(step):
    return 0.1 / (1 + step)


def step(model, optimizer, x):
    loss = F.relu(model(x)).sum()
    return optimizer.step(model, optim.GradientsParams.from_grads(loss.backward(), model))


def train(model, optimizer, steps, step=step):
    for index in steps:
        x = Tensor(np.random.default_rng(index).normal(size=(5, 3)), dtype="float32")
        model = step(model, optimizer, x)
    return model


if __name__ == "__main__":
    backend, checkpoint, result = sys.argv[1:]
    bg.set_backend(backend)
    items = bg.load_checkpoint(checkpoint, model=build(), optimizer=optim.Adam(schedule))
    steps = range(items["step"], 6)
    train(items["model"], items["optimizer"], steps, bg.jit(step)).save_file(result)
