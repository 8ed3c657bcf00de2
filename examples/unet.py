"""Train a small U-Net to find discs among squares, and pick up again after an interruption.

    python examples/unet.py runs/discs [config.json]

The folder gets `last.ckpt` after each epoch, and `best.bpk` whenever validation improves.
"""

import sys
from pathlib import Path

import numpy as np
from rich.progress import track

import burngen as bg
from burngen import Module, Tensor, module, nn, optim
from burngen.nn import functional as F


@bg.config
class Config(bg.Config):
    widths: tuple[int, ...] = (8, 16, 32)
    image_size: int = 24
    images: int = 320
    batch_size: int = 16
    epochs: int = 6
    lr: float = 0.01
    seed: int = 0

    def init(self) -> "UNet":
        pairs = list(zip((1, *self.widths), self.widths, strict=False))
        up = [block(wide + narrow, narrow) for narrow, wide in reversed(pairs[1:])]
        return UNet([block(*pair) for pair in pairs], up, nn.Conv2d(self.widths[0], 1, 1))


def block(channels_in: int, channels_out: int) -> nn.Sequential:
    conv = nn.Conv2d(channels_in, channels_out, 3, padding="same", bias=False)
    return nn.Sequential(conv, nn.BatchNorm(channels_out), nn.Relu())


@module
class UNet(Module):
    down: list[nn.Sequential]
    up: list[nn.Sequential]
    head: nn.Conv2d

    def forward(self, x: Tensor) -> Tensor:
        """From images `[batch, 1, height, width]` of any size to a logit for each pixel."""
        skips = []
        for layer in self.down[:-1]:
            skips.append(layer(x))
            x = F.max_pool2d(skips[-1], 2, ceil_mode=True)
        x = self.down[-1](x)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            x = layer(F.concat([F.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1))
        return self.head(x)


def draw(count: int, size: int, seed: int) -> tuple[Tensor, Tensor]:
    """Noisy images that each show a disc and a square of one brightness, and the discs' masks."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((size, size))
    y, x, top, left = rng.uniform(4, size - 4, (4, count, 1, 1, 1))
    discs = np.hypot(rows - y, columns - x) < 4.5
    squares = np.maximum(abs(rows - top), abs(columns - left)) < 2.5
    return Tensor((discs | squares) + rng.normal(0, 0.3, discs.shape)), Tensor(discs, float)


@bg.jit
def step(model: UNet, adam: optim.AdamW, images: Tensor, masks: Tensor) -> tuple[UNet, Tensor]:
    loss = F.binary_cross_entropy_with_logits(model(images), masks)
    return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), loss.detach()


@bg.jit
def overlap(model: UNet, images: Tensor, masks: Tensor) -> Tensor:
    """The intersection of the predicted and the true pixels, over their union."""
    found, wanted = model.valid()(images) > 0, masks > 0
    return (found & wanted).sum() / (found | wanted).sum()


def train(config: Config, folder: Path) -> UNet:
    """The model of the best epoch. A run that the folder holds is continued."""
    bg.seed(config.seed)
    images, masks = draw(config.images, config.image_size, config.seed)
    held_out = draw(64, config.image_size, config.seed + 1)
    starts = range(0, config.images, config.batch_size)
    model = config.init()
    adam = optim.AdamW(optim.CosineDecay(config.lr, config.epochs * len(starts)))

    folder.mkdir(parents=True, exist_ok=True)
    scores: list[float] = []
    if (last := folder / "last.ckpt").exists():
        if Config.load(last) != config:
            raise SystemExit(f"{last} belongs to another config. Choose a new folder.")
        items = bg.load_checkpoint(last, model=model, optimizer=adam)
        model, scores = items["model"], items["scores"]

    for epoch in range(len(scores), config.epochs):
        order, losses = Tensor.random(config.images).argsort(), []
        for start in track(starts, f"epoch {epoch + 1}", transient=True):
            batch = order[start : start + config.batch_size]
            model, loss = step(model, adam, images[batch], masks[batch])
            losses.append(loss.item())
        scores.append(overlap(model, *held_out).item())
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}, validation IoU {scores[-1]:.3f}")
        if scores[-1] == max(scores):
            model.save_file(folder / "best.bpk", config=config)
        bg.save_checkpoint(last, model=model, optimizer=adam, config=config, scores=scores)
    return model.load_file(folder / "best.bpk").valid()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    train(Config.load(sys.argv[2]) if sys.argv[2:] else Config(), Path(sys.argv[1]))
