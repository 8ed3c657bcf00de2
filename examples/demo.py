"""A tour: read the code generated for a class, train on JAX, and ship on NumPy, ONNX and Rust.

pip install '.[demo]'
python examples/demo.py
"""

import tempfile
from inspect import getsource
from pathlib import Path

import numpy as np
import onnxruntime
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.syntax import Syntax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import burngen as bg
from burngen import Module, Param, Tensor, export, module, nn, optim
from burngen.nn import functional as F

EPOCHS, BATCH = 15, 64
console = Console(highlight=False, markup=False)


@module
class Mlp(Module):
    layers: list[nn.Linear]
    scale: Param | None = None

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = F.tanh(layer(x))
        return x if self.scale is None else x * self.scale


@module
class Block(Module):
    conv: nn.Conv2d
    norm: nn.BatchNorm

    def __init__(self, channels_in: int, channels_out: int, stride: int) -> None:
        self.conv = nn.Conv2d(channels_in, channels_out, 3, stride, padding=1, bias=False)
        self.norm = nn.BatchNorm(channels_out)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.norm(self.conv(x)))


@module
class ConvNet(Module):
    blocks: list[Block]
    dropout: nn.Dropout
    head: nn.Linear

    def __init__(self) -> None:
        self.blocks = [Block(1, 16, stride=1), Block(16, 32, stride=2)]
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(32 * 4 * 4, 10)

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return self.head(self.dropout(x.flatten(1)))


@bg.jit
def step(model: ConvNet, adam: optim.Optimizer, x: Tensor, y: Tensor) -> tuple[ConvNet, Tensor]:
    loss = F.cross_entropy(model(x), y)
    grads = optim.GradientsParams.from_grads(loss.backward(), model)
    return adam.step(model, grads), loss


@bg.jit
def predict(model: ConvNet, x: Tensor) -> Tensor:
    return model(x).argmax(axis=1)


def digits() -> list[np.ndarray]:
    """Training images, held-out images, and the labels of each: a random quarter is held out."""
    pixels, labels = load_digits(return_X_y=True)
    images = pixels.reshape(-1, 1, 8, 8) / 16
    return list(train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0))


def train(images: np.ndarray, labels: np.ndarray, seed: int = 0) -> ConvNet:
    """A network for inference, trained on the default backend."""
    bg.seed(seed)
    rng, batches = np.random.default_rng(seed), len(images) // BATCH
    model, adam = ConvNet(), optim.AdamW(optim.CosineDecay(5e-3, steps=EPOCHS * batches))
    columns = "epoch", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("compiling", total=EPOCHS)
        for _ in range(EPOCHS):
            # Whole batches only, so that one program serves every step.
            for batch in rng.permutation(len(images))[: batches * BATCH].reshape(-1, BATCH):
                model, loss = step(model, adam, Tensor(images[batch]), Tensor(labels[batch]))
            progress.update(task, advance=1, description=f"loss {loss.item():.4f}")
    return model.valid()


def heading(text: str) -> None:
    console.print(f"\n{text}\n", style="bold cyan")


def show_code(code: str, language: str = "python") -> None:
    text = Syntax("", language, theme="ansi_dark").highlight(code)
    text.rstrip()
    console.print(text, soft_wrap=True)


def ship(model: ConvNet, images: Tensor, expected: np.ndarray, folder: Path) -> None:
    heading("5. Saved in Burn's format, it runs on NumPy alone")
    path = model.save_file(folder / "digits.bpk")
    served = ConvNet().load_file(path).valid()
    same = np.sum(predict(served, images).numpy() == expected)
    console.print(f"{path.name}: {model.num_params():,} values, {path.stat().st_size:,} bytes")
    console.print(f"{same} of {len(expected)} predictions on {served.devices()[0]} are the same")

    heading("6. Exported to ONNX, it runs in onnxruntime")
    session = onnxruntime.InferenceSession(
        export.to_onnx(served, folder / "digits.onnx", images[:2])
    )
    same = np.sum(session.run(None, {"x": images.numpy()})[0].argmax(axis=1) == expected)
    console.print(f"{same} of {len(expected)} predictions in onnxruntime are the same")

    heading("7. Exported to Burn, it is this Rust, in a crate with its weights and a test")
    crate = export.to_burn(served, folder / "digits", images[:2])
    show_code((crate / "src" / "lib.rs").read_text(encoding="utf-8"), "rust")


def main() -> None:
    heading("1. You write a class")
    show_code(getsource(Mlp))
    heading("2. @module generates its methods: bg.source(Mlp)")
    show_code(bg.source(Mlp))

    heading("3. It runs on both backends")
    bg.seed(0)
    mlp = Mlp([nn.Linear(2, 8), nn.Linear(8, 3)], scale=Param(2.0))
    for device in ("numpy", "jax"):
        output = mlp.to_device(device)(Tensor([1.0, -1.0], device=device))
        console.print(f"{output.device!s:10} {output.numpy().round(5)}")

    images, held_out, labels, answers = digits()
    heading(f"4. A convolutional network learns {len(images):,} digits, compiled on JAX")
    with bg.use_backend("jax"):
        model = train(images, labels)
        on_jax = predict(model, Tensor(held_out)).numpy()
    right = on_jax == answers
    console.print(f"{right.sum()} of {len(right)} held-out digits are right: {right.mean():.1%}")

    with tempfile.TemporaryDirectory() as folder, bg.use_backend("numpy"):
        ship(model, Tensor(held_out), on_jax, Path(folder))


if __name__ == "__main__":
    main()
