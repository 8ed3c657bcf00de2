"""State that `forward` changes: a `RunningState` with its own reduction, and a plain tensor field.

Both are written back under `bg.jit`, and both are saved.
"""

import numpy as np

import burngen as bg
from burngen import Module, RunningState, Tensor, module


def largest(previous: Tensor, updates: list[Tensor]) -> Tensor:
    return bg.stack([previous, *updates]).max(axis=0)


@module
class PeakScaler(Module):
    """Divide each feature by the largest magnitude that it has had in training."""

    peak: RunningState  # Any number of threads may update this.
    rows: Tensor = bg.field(persistent=True)  # One thread may assign to this.

    def __init__(self, features: int) -> None:
        self.peak = RunningState(Tensor.full((features,), 1e-6), reduce=largest)
        self.rows = Tensor(0)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self.peak.update(abs(x).max(axis=0))
            self.rows = self.rows + len(x)
        return x / self.peak.value()


@bg.jit
def scale(scaler: PeakScaler, x: Tensor) -> Tensor:
    return scaler(x)


def main() -> None:
    scaler = PeakScaler(3)
    for batch in np.random.default_rng(0).uniform(-1, 1, (5, 20, 3)) * [1, 10, 100]:
        scale(scaler, Tensor(batch))
    print(f"peaks after {scaler.rows.item()} rows:", scaler.peak.value().numpy().round(2))
    print("for inference:", scale(scaler.valid(), Tensor([[2.0, 2.0, 2.0]])).numpy().round(2))


if __name__ == "__main__":
    main()
