"""Find the first layer at which a port differs from the original.

`bg.capture` gives what each layer returned. The original's side is a dict from the same paths to
arrays, in the order in which the layers finished: docs/porting.md shows how PyTorch makes one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

import burngen as bg
from burngen import Module, Tensor, module, nn


def first_difference(
    model: Any, reference: Mapping[str, Any], *inputs: Any, tolerance: float = 1e-4
) -> str | None:
    """Describe the first path whose output is off, or give None if all agree.

    The tolerance is a share of the largest expected value, since rounding errors grow with it.
    """
    model = model.valid()
    with bg.capture(model, list(reference)) as seen:
        model(*inputs)
    for path, expected in reference.items():
        if not seen.get(path):
            return f"{path}: never called"
        output = seen[path][0]  # Of a layer that runs twice, the first call.
        actual = (output[0] if isinstance(output, tuple) else output).numpy()
        if actual.shape != expected.shape:
            return f"{path}: shape {actual.shape}, expected {expected.shape}"
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if not np.allclose(actual, expected, rtol=0, atol=tolerance * scale):
            return f"{path}: off by {np.abs(actual - expected).max():.2g}, of {scale:.2g}"
    return None


@module
class Block(Module):
    up: nn.Linear
    act: nn.Gelu
    down: nn.Linear

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(self.act(self.up(x)))


def original(weights: Mapping[str, Any], x: Any) -> dict[str, Any]:
    """The activations of the model that is being ported. Its Gelu is the approximate one."""
    outputs = {}
    for block in ("layers.0", "layers.1"):
        h = x @ weights[f"{block}.up.weight"] + weights[f"{block}.up.bias"]
        outputs[f"{block}.up"] = h
        h = 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        outputs[f"{block}.act"] = h
        h = h @ weights[f"{block}.down.weight"] + weights[f"{block}.down.bias"]
        outputs[f"{block}.down"] = h
        x = outputs[block] = x + h
    return outputs


def port(approximate: bool) -> nn.Sequential:
    bg.seed(0)
    return nn.Sequential(
        [Block(nn.Linear(8, 32), nn.Gelu(approximate), nn.Linear(32, 8)) for _ in range(2)]
    )


def main() -> None:
    x = np.random.default_rng(0).uniform(-2, 2, (16, 8)).astype("float32")
    reference = original(port(approximate=True).state_dict(), x)
    for approximate in (False, True):
        found = first_difference(port(approximate), reference, Tensor(x))
        print(f"Gelu(approximate={approximate}): {found or 'every layer agrees'}")


if __name__ == "__main__":
    main()
