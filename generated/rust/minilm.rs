//! `MiniLm` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;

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

    /// The model with the weights in `bytes`, such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec());
        Self::new(device).try_load_record(ModuleRecord::from_bytes(bytes)?)
    }

    /// The mean over the real tokens of `[batch, length]`, at unit length.
    pub fn forward(&self, tokens: Tensor<2, Int>, padding: Tensor<2, Bool>) -> Tensor<2> {
        let [batch, length] = tokens.dims();
        let device = tokens.device();
        assert_eq!(padding.dims(), [batch, length], "shape of padding");
        assert!(length > 0, "length is 0");
        assert!(length <= 512, "Embedding: an index is out of range.");
        let range = Tensor::arange(0..length as i64, &device);
        let places = self.positions.forward(range.unsqueeze());
        let places = places.squeeze_dim::<2>(0);
        let row = self.token_types.weight.val().select_dim::<1>(0, 0);
        let places = places + row.unsqueeze();
        let count = self.words.weight.dims()[0];
        check_indices("tokens", &tokens, count);
        let x = self.words.forward(tokens) + places.unsqueeze();
        let input = TransformerEncoderInput::new(self.norm.forward(x)).mask_pad(padding.clone());
        let x = self.encoder.forward(input);
        let total = x.mask_fill(padding.unsqueeze_dim::<3>(2), 0.0);
        let total = total.sum_dim(1).squeeze_dim::<2>(1);
        total.clone() / total.square().sum_dim(1).sqrt()
    }
}

/// Panics where Python raises: unless every index is below `count`, and none is negative.
#[track_caller]
fn check_indices<const D: usize>(name: &str, indices: &Tensor<D, Int>, count: usize) {
    for index in indices.to_data().iter::<i64>() {
        let fits = (0..count as i64).contains(&index);
        assert!(fits, "{name}: the index {index} is outside 0..{count}");
    }
}
