"""The examples with their real weights, exported to Rust and run in real Burn."""

import shutil

import pytest

from burngen import export
from tests.export import reviewed_rust
from tests.export.burn_support import Batch, unformatted
from tests.porting.scaffolds import scaffolded
from tests.pretrained import references

pytestmark = pytest.mark.pretrained

NAMES = ["gpt2", "chat", "translate", "resnet", "minilm"]


# Each decodes the tokens that transformers does, through the crate's own caches.
DECODING = {
    "chat": """
    let model = chat::Llama::new(&device).load_file("model.bpk");
    let mut cache = vec![chat::AttentionCache::new(); model.layers.len()];
    let mut tokens = Tensor::from_data([PROMPT], &device);
    for expected in GREEDY {
        tokens = model.next_logits(tokens, &mut cache).argmax(1);
        assert_eq!(tokens.clone().into_scalar::<i32>(), expected);
    }
""",
    "translate": """
    let model = translate::T5::new(&device).load_file("model.bpk");
    let projected = model.project(model.encode(Tensor::from_data([PROMPT], &device)));
    let start = |pair| (translate::AttentionCache::new(), pair);
    let mut cache: Vec<_> = projected.into_iter().map(start).collect();
    let mut token = Tensor::from_data([[0]], &device);
    for expected in GREEDY {
        token = model.decode(token, None, Some(&mut cache)).argmax(2).squeeze_dim(2);
        assert_eq!(token.clone().into_scalar::<i32>(), expected);
    }
""",
}


@pytest.fixture(scope="module")
def batch(example, tmp_path_factory):
    from huggingface_hub import hf_hub_download

    batch = Batch(tmp_path_factory.mktemp("examples"))
    for name in NAMES:
        reviewed_rust.EXAMPLES[name](example(name).load()).export(batch / name)
    for name, body in DECODING.items():
        stored = references.stored(name)
        body = body.replace("PROMPT", str(stored["prompt"])).replace(
            "GREEDY", str(stored["greedy"])
        )
        test = f"#[test]\nfn decodes() {{\n    let device = Device::flex();{body}}}\n"
        (batch / name / "tests/users.rs").write_text(test)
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


@pytest.mark.parametrize("name", DECODING)
def test_cached_decoding_gives_the_greedy_tokens(batch, name):
    assert "decodes" in batch.passed[name], batch.problems[name]


def test_a_scaffold_loads_its_checkpoint_in_burn(batch):
    batch.assert_passes("scaffold", tests=1)
