"""`F.interpolate` in real Burn, at many sizes: its own, and the helpers for what it lacks."""

import itertools

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export
from burngen.nn import functional as F
from tests.export.burn_support import Batch, unformatted

pytestmark = pytest.mark.interop

# What each call resizes `x` by, given a tensor `like`, and the function that the Rust uses.
CALLS = {
    "nearest": (lambda x, like: F.interpolate(x, like.shape[2]), "interpolate_nearest"),
    "exact": (
        lambda x, like: F.interpolate(x, like.shape[2], mode="nearest-exact"),
        "interpolate_nearest",
    ),
    "by_factor": (lambda x, like: F.interpolate(x, None, 1.75), "interpolate_nearest"),
    "tripled": (lambda x, like: F.interpolate(x, None, 3, "nearest-exact"), "interpolate"),
    "linear": (lambda x, like: F.interpolate(x, like.shape[2], mode="linear"), "interpolate"),
    "cubic": (lambda x, like: F.interpolate(x, like.shape[2], mode="cubic"), "interpolate"),
    "cornered": (lambda x, like: F.interpolate(x, None, 1.5, "cubic", True), "interpolate"),
    "stretched": (lambda x, like: F.interpolate(x, None, 1.125, "linear"), "interpolate_linear"),
    "volume": (
        lambda x, like: F.interpolate(x[:, None, None], (2, 3, like.shape[2]), mode="trilinear"),
        "interpolate_linear",
    ),
    "fixed": (lambda x, like: F.interpolate(x[..., :1].repeat(5, 2).cumsum(2), 7), "interpolate"),
}
# Among these, Burn's nearest element is not Python's for 14 to 46, 26 to 22 and 2 to 98.
SIZES = list(itertools.product([1, 2, 3, 7, 14, 26, 33], [1, 2, 5, 14, 22, 46, 82, 98]))
SWEEP = """
#[test]
fn matches_python_at_every_size() {
    let device = Device::flex();
    let model = NAME::Resize::new(&device);
    let mut found: Vec<f32> = Vec::new();
    for (old, new) in SIZES {
        let x = Tensor::<1, Int>::arange(0..2 * old, &device).float().sin();
        let y = model.forward(x.reshape([1, 2, -1]), Tensor::zeros([1, 1, new], &device));
        found.extend(y.into_data().iter::<f32>());
    }
    let shape = [found.len()];
    assert_close(TensorData::new(found, shape), read("sweep", &shape, DType::F32));
}
"""


@bg.module
class Resize(bg.Module):
    name: str

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        return CALLS[self.name][0](x, like)


def inputs(old, new):
    x = Tensor(np.sin(np.arange(2 * old)).reshape(1, 2, old), "float32")
    return {"x": x, "like": Tensor.zeros((1, 1, new))}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("resizing"))
    for name in CALLS:
        model, dynamic = Resize(name), {"x": {2: "old"}, "like": {2: "new"}}
        crate = export.to_burn(model, batch / name, inputs(6, 9), dynamic=dynamic)
        expected = [model(**inputs(*sizes)).numpy().ravel() for sizes in SIZES]
        np.concatenate(expected).tofile(crate / "tests/samples/sweep.bin")
        sweep = SWEEP.replace("NAME", name).replace("SIZES", str(SIZES))
        (crate / "tests/sweep.rs").write_text(sweep)
    return batch.run()


@pytest.mark.parametrize("name", CALLS)
def test_it_matches_python_at_every_size(batch, name):
    batch.assert_passes(name)
    assert "matches_python_at_every_size" in batch.passed[name]
    methods = (batch / name / "src/lib.rs").read_text().partition("\nfn ")[0]
    assert f"{CALLS[name][1]}(" in methods
    assert unformatted(batch / name) == ""
