"""Programs in which attention hides a key that is not finite from some of its queries."""

from tests.export.programs import Program

SETUP = (
    "at = Tensor.arange(heads.shape[2])",
    "third = (at == 2)[:, None]",
    "junk = heads.mask_fill(third, math.nan)",
    "rows = heads.swapaxes(1, 2).reshape(heads.shape[0], -1, 6)",
    "spoiled = rows.mask_fill(third, math.nan)",
    "padding = (at == 2) | (heads[:, 0, :, 0] > 9)",
    "far = abs(at[:, None] - at) > 1",
)
RESULTS = [
    "F.attention(heads, junk, junk, causal=True)",
    "F.attention(heads, junk, heads, causal=True)",
    "F.attention(heads, heads, heads.mask_fill(third & (heads > 0), math.inf), causal=True)",
    "F.attention(heads[:, :, 1:], junk[:, :1], junk[:, 1:], causal=True)",
    "F.attention(heads, junk, junk, mask=(at == 1)[None], causal=True)",
    "F.attention(heads, junk, junk, mask=far)",
    "F.attention(heads, junk, junk, bias=bg.where(far, -math.inf, 0.5))",
    "F.attention(heads, junk, junk, bias=far * 0.5, causal=True)",
    "F.attention(heads, junk[:, :1], junk[:, :1], mask=Tensor([[[True]], [[False]]]) & third.T)",
    "F.attention(heads, heads, heads, bias=bg.where(third.T, math.nan, 0.5), causal=True)",
    "F.attention(*[one.astype('float64') for one in (heads, junk, junk)], causal=True)",
    "self.mha(spoiled, causal=True)",
    "self.mha(spoiled, mask_attn=far[None] | (rows[..., :1] > 9))",
    "self.cross(spoiled, spoiled[..., :4], padding)",
    "self.encoder(spoiled, mask_pad=padding)",
    "self.encoder(spoiled, causal=True)",
    "self.decoder(spoiled, spoiled, causal=True, memory_mask_pad=padding)",
]
PROGRAMS = {result: Program((*SETUP, f"return {result}")) for result in RESULTS}

# Nothing but tokens comes in here, so these keep Burn's own layers.
UNGUARDED = [
    Program(("words = self.embedding(abs(i[..., 0]))", f"return {result}"))
    for result in (
        "self.mha(words, mask_pad=m[..., 0])",
        "self.mha(words, mask_attn=(words @ words.mT) < 0)",
        "self.cross(words, words[..., :4], m[..., 0])",
        "self.encoder(words, mask_pad=m[..., 0])",
        "self.encoder_layer(words, causal=True)",
        "self.decoder(words, words.sin(), causal=True, memory_mask_pad=m[..., 0])",
    )
]
