"""What the first release's `burngen gen` wrote for subclasses of layers that have grown since."""

import inspect
import runpy
from pathlib import Path

import pytest

import burngen as bg
from burngen import Tensor, nn

COPY = Path(__file__).parents[1] / "stored" / "subclassed" / "layers.py"


def test_they_still_work_and_keep_the_new_settings(tmp_path):
    classes = runpy.run_path(str(COPY))
    gated, x = classes["Gated"](), Tensor.random((1, 3, 4))
    loaded = classes["Gated"]().load_file(gated.save_file(tmp_path / "gated.bin"))
    assert loaded(x).tolist() == gated(x).tolist()
    assert "def visit" not in bg.source(gated)  # The user's own stays.

    pool = classes["Pool"](2, ceil_mode=True).map(lambda tensor: tensor)
    assert pool(Tensor.ones((1, 1, 3, 3))).shape == (1, 1, 2, 2)


def test_a_norm_may_now_lack_its_bias():
    doubled = runpy.run_path(str(COPY.with_name("norm.py")))["Doubled"]
    assert doubled(2, 0.0)(Tensor([1.0, 3.0])).tolist() == [-2, 2]
    assert list(doubled(2, bias=False).map(lambda tensor: tensor).state_dict()) == ["gamma"]


def test_a_subclass_keeps_fields_named_as_the_new_options_are():
    @bg.module
    class Scaled(nn.MultiHeadAttention):
        scale: float
        project: nn.Linear

        def __init__(self):
            super().__init__(4, 2, 0.0)
            self.scale, self.project = 3.0, nn.Linear(4, 1)

        def forward(self, x):
            return self.project(super().forward(x)) * self.scale

    scaled, plain, x = Scaled(), nn.MultiHeadAttention(4, 2, 0.0), Tensor.random((1, 3, 4))
    plain.load_state_dict(scaled.state_dict(), ignore="project")
    assert scaled(x).tolist() == (scaled.project(plain(x)) * 3.0).tolist()


@pytest.mark.parametrize(
    ("layer", "last"),
    [
        (nn.AvgPool2d, "count_include_pad"),
        (nn.Embedding, "weight"),
        (nn.MaxPool2d, "dilation"),
        (nn.MultiHeadAttention, "quiet_softmax"),
        (nn.RotaryEncoding, "start_offset"),
    ],
)
def test_a_subclass_keeps_the_order_of_its_generated_constructor(layer, last):
    @bg.module
    class Extended(layer):
        extra: bg.Param

    parameters = inspect.signature(Extended).parameters.values()
    assert [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][-2:] == [last, "extra"]
