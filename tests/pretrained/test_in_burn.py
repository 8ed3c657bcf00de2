"""The examples with their real weights, exported to Rust and run in real Burn."""

import shutil

import pytest

from burngen import export
from tests.export import reviewed_rust
from tests.export.burn_support import Batch, unformatted
from tests.porting.scaffolds import scaffolded

pytestmark = pytest.mark.pretrained

NAMES = ["gpt2", "chat", "translate", "resnet", "minilm"]


@pytest.fixture(scope="module")
def batch(example, tmp_path_factory):
    from huggingface_hub import hf_hub_download

    batch = Batch(tmp_path_factory.mktemp("examples"))
    for name in NAMES:
        reviewed_rust.EXAMPLES[name](example(name).load()).export(batch / name)
    path = hf_hub_download(example("resnet").NAME, "model.safetensors")
    export.to_burn(scaffolded(path).load(path), batch / "scaffold")
    yield batch.run()
    shutil.rmtree(batch.folder)


@pytest.mark.parametrize("name", NAMES)
def test_the_reviewed_rust_matches_python(batch, name):
    batch.assert_passes(name, tests=3)
    reviewed = reviewed_rust.FOLDER / f"{name}.rs"
    assert (batch / name / "src/lib.rs").read_text() == reviewed.read_text()
    assert unformatted(batch / name) == ""


def test_a_scaffold_loads_its_checkpoint_in_burn(batch):
    batch.assert_passes("scaffold", tests=1)
