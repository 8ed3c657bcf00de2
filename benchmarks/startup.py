"""A new process that imports, defines a model, loads a file and predicts."""

from __future__ import annotations

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import burngen
from benchmarks.harness import Result, against_best, race
from burngen import nn

BURNGEN = """
import sys
import burngen as bg
from burngen import nn

@bg.module
class Net(bg.Module):
    layers: list[nn.Linear]

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = nn.functional.relu(layer(x))
        return self.layers[-1](x)

model = Net([nn.Linear(784, 256), nn.Linear(256, 256), nn.Linear(256, 10)])
model = model.load_file(sys.argv[1], rename={"^": "layers."}).valid()
print(*model(bg.Tensor.ones((1, 784)))[0].tolist())
"""

PYTORCH = """
import sys
import torch
from safetensors.torch import load_file

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = [(784, 256), (256, 256), (256, 10)]
        self.layers = torch.nn.ModuleList(torch.nn.Linear(*size) for size in sizes)

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = layer(x).relu()
        return self.layers[-1](x)

model = Net().eval()
model.layers.load_state_dict(load_file(sys.argv[1]))
with torch.inference_mode():
    print(*model(torch.ones(1, 784))[0].tolist())
"""


def run() -> list[Result]:
    # As pip does on installing. A checkout may have no bytecode yet.
    compileall.compile_dir(Path(burngen.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        model = nn.Sequential(nn.Linear(784, 256), nn.Linear(256, 256), nn.Linear(256, 10))
        path = model.save_file(Path(folder, "net.safetensors"), layout="pytorch")

        def predict(program: str) -> list[float]:
            output = subprocess.check_output([sys.executable, "-c", program, path], text=True)
            return [float(word) for word in output.split()]

        np.testing.assert_allclose(predict(BURNGEN), predict(PYTORCH), atol=1e-5)
        contenders = {"burngen": lambda: predict(BURNGEN), "PyTorch": lambda: predict(PYTORCH)}
        return [against_best("New process to first prediction", race(contenders, 5, 1), 0.25)]
