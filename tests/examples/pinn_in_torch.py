"""The loss of `examples/pinn.py` in PyTorch. Running this file stores what it computes."""

import json
import math
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_suffix(".json")
POINTS = np.linspace(0, 1, 5, dtype="float32")[:, None]


def computed_by_torch():
    """The loss, the weights and their gradients, as lists in PyTorch's layout."""
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(1, 3), nn.Tanh(), nn.Linear(3, 3), nn.SiLU(), nn.Linear(3, 1))
    rng = np.random.default_rng(0)
    for weight in model.parameters():
        weight.data = torch.tensor(rng.uniform(-2, 2, weight.shape), dtype=torch.float32)
    x = torch.tensor(POINTS, requires_grad=True)
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    residual = curvature / math.pi**2 + torch.sin(math.pi * x)
    loss = residual.square().mean() + model(torch.tensor([[0.0], [1.0]])).square().mean()
    loss.backward()
    weights = dict(model.named_parameters())
    return {
        "loss": loss.item(),
        "weights": {name: weight.tolist() for name, weight in weights.items()},
        "gradients": {name: weight.grad.tolist() for name, weight in weights.items()},
    }


if __name__ == "__main__":
    STORED.write_text(json.dumps(computed_by_torch()) + "\n", encoding="utf-8")
