"""`F.pad`, which has PyTorch's convention."""

import itertools

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export
from burngen.errors import ArgumentError, ShapeError
from burngen.nn import functional as F
from tests.export.onnx_support import assert_matches
from tests.gradients import check_gradients
from tests.nn.sequence_support import normal
from tests.support import assert_close

MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@pytest.mark.parametrize("mode", MODES)
def test_the_amounts_start_at_the_last_axis(mode, backend):
    x = normal(2, 3, 4)
    expected = np.pad(x, [(0, 0), (0, 2), (3, 1)], MODES[mode])
    assert_close(F.pad(Tensor(x), (3, 1, 0, 2), mode), expected)
    assert_close(bg.jit(lambda x: F.pad(x, [3, 1, 0, 2], mode))(Tensor(x)), expected)
    check_gradients(lambda x: F.pad(x, (2, -1, -1, 1), mode), x)


def test_negative_amounts_crop(backend):
    x = Tensor([1, 2, 3, 4])
    assert F.pad(x, (-1, 2), value=9).tolist() == [2, 3, 4, 9, 9]
    assert F.pad(x, (-2, 2), "reflect").tolist() == [3, 4, 3, 2]
    assert F.pad(x, (-2, 2), "circular").tolist() == [3, 4, 3, 4]
    assert F.pad(x, (-3, -1)).shape == (0,) and F.pad(x[0], ()).item() == 1


@pytest.mark.parametrize("mode", MODES)
def test_it_gives_what_pytorch_gives(mode):
    torch, x = pytest.importorskip("torch"), normal(1, 2, 4, 5)
    for amounts in itertools.product((-2, -1, 0, 1, 2), repeat=4):
        try:
            expected = torch.nn.functional.pad(torch.tensor(x), amounts, mode)
        except RuntimeError:
            continue
        assert_close(F.pad(Tensor(x), amounts, mode), expected)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (((1, 2, 3),), ArgumentError, "two amounts for each"),
        (((1,) * 6,), ArgumentError, "two amounts for each"),
        (((1, 1), "edge"), ArgumentError, "mode must be one of"),
        (((1, 1), "circular", 2), ArgumentError, "takes no value"),
        (((-2, -2),), ShapeError, "too short to crop"),
        (((4, 0), "circular"), ShapeError, "more than once"),
        (((3, 0), "reflect"), ShapeError, "needs more than 3"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=f"^pad: .*{words}"):
        F.pad(Tensor.ones((2, 3)), *arguments)


@bg.module
class Up(bg.Module):
    def forward(self, small, large):
        tall, wide = (large.shape[at] - small.shape[at] for at in (2, 3))
        padded = F.pad(small, [wide // 2, wide - wide // 2, tall // 2, tall - tall // 2])
        return bg.concat([large, padded], 1)


def test_an_export_pads_or_crops_by_a_dynamic_amount(tmp_path):
    def images(*sizes):
        return {
            "small": Tensor(normal(1, 2, *sizes[:2])),
            "large": Tensor(normal(1, 2, *sizes[2:])),
        }

    dynamic = {"small": {2: "h", 3: "w"}, "large": {2: "height", 3: "width"}}
    path = export.to_onnx(Up(), tmp_path / "up.onnx", images(2, 3, 5, 4), dynamic=dynamic)
    assert_matches(path, Up(), images(2, 2, 2, 2), images(4, 1, 9, 6), images(4, 6, 3, 2))
