//! `MiniLm` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig};
use burn::prelude::*;

#[derive(Module, Debug)]
pub struct MiniLm {
    pub words: Embedding,
    pub positions: Embedding,
    pub token_types: Embedding,
    pub norm: LayerNorm,
    pub encoder: TransformerEncoder,
}

impl MiniLm {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            words: EmbeddingConfig::new(30522, 384).init(device),
            positions: EmbeddingConfig::new(512, 384).init(device),
            token_types: EmbeddingConfig::new(2, 384).init(device),
            norm: LayerNormConfig::new(384).with_epsilon(1e-12).init(device),
            encoder: TransformerEncoderConfig::new(384, 1536, 12, 6)
                .with_layer_norm_eps(1e-12)
                .init(device),
        }
    }

    /// The mean over the real tokens of `[batch, length]`, at unit length.
    pub fn forward(&self, tokens: Tensor<2, Int>, padding: Tensor<2, Bool>) -> Tensor<2> {
        let [_, length] = tokens.dims();
        let device = tokens.device();
        let range = Tensor::arange(0..length as i64, &device);
        let places = self.positions.forward(range.unsqueeze());
        let places = places.squeeze_dim::<2>(0);
        let row = self.token_types.weight.val().select_dim::<1>(0, 0);
        let places = places + row.unsqueeze();
        let x = self.words.forward(tokens) + places.unsqueeze();
        let input = TransformerEncoderInput::new(self.norm.forward(x)).mask_pad(padding.clone());
        let x = self.encoder.forward(input);
        let total = x.mask_fill(padding.unsqueeze_dim::<3>(2), 0.0);
        let total = total.sum_dim(1).squeeze_dim::<2>(1);
        total.clone() / total.square().sum_dim(1).sqrt()
    }
}
