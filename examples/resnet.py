"""ResNet-18: classify an image, or train a new head on a folder with one sub-folder per class.

pip install huggingface_hub pillow
python examples/resnet.py photo.jpg
python examples/resnet.py photo.jpg --fine-tune pets/
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import burngen as bg
from burngen import Module, Tensor, module, nn, optim
from burngen.nn import functional as F

NAME = "timm/resnet18.a1_in1k"
SIZE, MEAN, STD = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@module
class Block(Module):
    conv1: nn.Conv2d
    bn1: nn.BatchNorm
    conv2: nn.Conv2d
    bn2: nn.BatchNorm
    downsample: nn.Sequential | None

    def __init__(self, d_in: int, d_out: int, stride: int = 1) -> None:
        self.conv1 = nn.Conv2d(d_in, d_out, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm(d_out)
        self.conv2 = nn.Conv2d(d_out, d_out, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm(d_out)
        self.downsample = None
        if stride > 1:
            shortcut = nn.Conv2d(d_in, d_out, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm(d_out))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(y + (x if self.downsample is None else self.downsample(x)))


@module
class ResNet18(Module):
    conv1: nn.Conv2d
    bn1: nn.BatchNorm
    layer1: nn.Sequential
    layer2: nn.Sequential
    layer3: nn.Sequential
    layer4: nn.Sequential
    fc: nn.Linear

    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.fc(x.mean((2, 3)))
        return logits


def load() -> ResNet18:
    return ResNet18().load_file(hf_hub_download(NAME, "model.safetensors"))


def read_image(path: Path) -> np.ndarray:
    """The middle of the picture, upright, as bytes `[3, SIZE, SIZE]`."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file).convert("RGB")
    except OSError as error:
        raise SystemExit(f"Cannot read the image {path}: {error}") from None
    image = ImageOps.fit(image, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=0.025)
    return np.asarray(image).transpose(2, 0, 1)


def normalize(images: np.ndarray) -> Tensor:
    return Tensor((images / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1)))


@bg.jit
def classify(model: ResNet18, x: Tensor) -> Tensor:
    return F.softmax(model(x))


@bg.jit
def step(model: ResNet18, adam: optim.AdamW, x: Tensor, y: Tensor) -> tuple[ResNet18, Tensor]:
    loss = F.cross_entropy(model(x), y)
    return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), loss


def fine_tune(model: ResNet18, images: np.ndarray, labels: Sequence[int], steps: int) -> ResNet18:
    """Train a new head. The frozen backbone keeps its weights and its BatchNorm statistics."""
    model = bg.replace(model.freeze("*"), "fc", nn.Linear(512, max(labels) + 1))
    adam, rng = optim.AdamW(lr=1e-2), np.random.default_rng(0)
    for done in range(1, steps + 1):
        batch = rng.permutation(len(images))[:16]
        model, loss = step(model, adam, normalize(images[batch]), Tensor(np.take(labels, batch)))
        print(f"step {done}/{steps}: loss {loss.item():.3f}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify an image with ResNet-18.")
    parser.add_argument("image", type=Path)
    parser.add_argument("--fine-tune", type=Path, metavar="FOLDER", help="learn its classes first")
    parser.add_argument("--steps", type=int, default=20, help="how long to fine-tune")
    parser.add_argument("--backend", choices=["numpy", "jax"], default="numpy")
    args = parser.parse_args()
    bg.set_backend(args.backend)

    image, model = read_image(args.image), load()
    names = [f"ImageNet class {number}" for number in range(1000)]
    if args.fine_tune:
        files = sorted(args.fine_tune.glob("*/[!.]*"))
        names = sorted({file.parent.name for file in files})
        if len(names) < 2:
            parser.error(f"{args.fine_tune} needs a sub-folder of images for each of 2+ classes")
        images = np.stack([read_image(file) for file in files])
        model = fine_tune(model, images, [names.index(f.parent.name) for f in files], args.steps)
    chances = classify(model.valid(), normalize(image[None])).numpy()[0]
    for number in np.argsort(-chances)[:5]:
        print(f"{chances[number]:6.1%}  {names[number]}")


if __name__ == "__main__":
    main()
