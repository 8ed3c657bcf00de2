"""Sentence embeddings with MiniLM, a small BERT, from the built-in layers. NumPy is enough.

pip install huggingface_hub 'tokenizers<1'
python examples/minilm.py "A query" "A sentence to rank" "Another one"
"""

import argparse
from collections.abc import Sequence

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import burngen as bg
from burngen import Module, Tensor, module, nn

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH, MAX_TOKENS = 384, 256

# From BERT's names to ours. Each pattern applies to the result of those before it.
RENAME = {
    r"^embeddings\.LayerNorm": "norm",
    r"^embeddings\.(\w+)_embeddings": r"\1s",
    r"^encoder\.layer": "encoder.layers",
    r"attention\.self": "mha",
    r"attention\.output\.dense": "mha.output",
    r"attention\.output\.LayerNorm": "norm_1",
    r"intermediate\.dense": "pwff.linear_inner",
    r"output\.dense": "pwff.linear_outer",
    r"output\.LayerNorm": "norm_2",
}


@module
class MiniLm(Module):
    words: nn.Embedding
    positions: nn.Embedding
    token_types: nn.Embedding
    norm: nn.LayerNorm
    encoder: nn.TransformerEncoder

    def __init__(self) -> None:
        self.words = nn.Embedding(30522, WIDTH)
        self.positions = nn.Embedding(512, WIDTH)
        self.token_types = nn.Embedding(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, epsilon=1e-12)
        self.encoder = nn.TransformerEncoder(
            WIDTH, 4 * WIDTH, n_heads=12, n_layers=6, epsilon=1e-12
        )

    def forward(self, tokens: Tensor, padding: Tensor) -> Tensor:
        """The mean over the real tokens of `[batch, length]`, at unit length."""
        places = self.positions(Tensor.arange(tokens.shape[1])) + self.token_types.weight[0]
        x = self.encoder(self.norm(self.words(tokens) + places), mask_pad=padding)
        total = x.mask_fill(padding[..., None], 0).sum(1)
        return total / (total * total).sum(1, keepdims=True).sqrt()


def load() -> MiniLm:
    path = hf_hub_download(NAME, "model.safetensors")
    return MiniLm().load_file(path, rename=RENAME, ignore=["pooler", "*.position_ids"]).valid()


def embed(model: MiniLm, sentences: Sequence[str]) -> Tensor:
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    batch = tokenizer.encode_batch(list(sentences))
    padding = Tensor([each.attention_mask for each in batch]) == 0
    return model(Tensor([each.ids for each in batch]), padding)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by their likeness to a query.")
    parser.add_argument("query", nargs="?", default="How do I keep bread fresh?")
    parser.add_argument(
        "sentences",
        nargs="*",
        default=[
            "The train to the coast leaves at noon.",
            "A loaf lasts longer in a paper bag.",
            "Knead the dough until it is smooth.",
        ],
    )
    parser.add_argument("--backend", choices=["numpy", "jax"], default="numpy")
    args = parser.parse_args()
    bg.set_backend(args.backend)
    vectors = embed(load(), [args.query, *args.sentences])
    scores = (vectors[1:] @ vectors[0]).tolist()
    print(args.query)
    for score, sentence in sorted(zip(scores, args.sentences, strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
