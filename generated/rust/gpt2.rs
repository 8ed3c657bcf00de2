//! `Gpt2` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

use alloc::vec::Vec;
use burn::module::Param;
use burn::nn::activation::ActivationConfig;
use burn::nn::transformer::{PositionWiseFeedForward, PositionWiseFeedForwardConfig};
use burn::nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

#[derive(Module, Debug)]
pub struct Attention {
    pub c_attn: Linear,
    pub c_proj: Linear,
}

impl Attention {
    pub fn new(device: &Device) -> Self {
        Self {
            c_attn: LinearConfig::new(768, 2304).init(device),
            c_proj: LinearConfig::new(768, 768).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let [batch, length, width] = x.dims();
        let fused = self.c_attn.forward(x);
        let fused = fused.reshape([batch as i64, length as i64, 3, 12, -1]);
        let x = fused.permute([2, 0, 3, 1, 4]);
        let query = x.clone().select_dim::<4>(0, 0);
        let key = x.clone().select_dim::<4>(0, 1);
        let value = x.select_dim::<4>(0, 2);
        let options = AttentionModuleOptions {
            is_causal: true,
            ..Default::default()
        };
        let heads = attention(query, key, value, None, None, options);
        let heads = heads.swap_dims(1, 2).reshape([batch, length, width]);
        self.c_proj.forward(heads)
    }
}

#[derive(Module, Debug)]
pub struct Block {
    pub ln_1: LayerNorm,
    pub attn: Attention,
    pub ln_2: LayerNorm,
    pub mlp: PositionWiseFeedForward,
}

impl Block {
    pub fn new(device: &Device) -> Self {
        Self {
            ln_1: LayerNormConfig::new(768).init(device),
            attn: Attention::new(device),
            ln_2: LayerNormConfig::new(768).init(device),
            mlp: PositionWiseFeedForwardConfig::new(768, 3072)
                .with_dropout(0.0)
                .with_activation(ActivationConfig::GeluApproximate)
                .init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let x = x.clone() + self.attn.forward(self.ln_1.forward(x));
        x.clone() + self.mlp.forward(self.ln_2.forward(x))
    }
}

#[derive(Module, Debug)]
pub struct Gpt2 {
    pub wte: Embedding,
    pub wpe: Embedding,
    pub h: Vec<Block>,
    pub ln_f: LayerNorm,
}

impl Gpt2 {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            wte: EmbeddingConfig::new(50257, 768).init(device),
            wpe: EmbeddingConfig::new(1024, 768).init(device),
            h: (0..6).map(|_| Block::new(device)).collect(),
            ln_f: LayerNormConfig::new(768).init(device),
        }
    }

    /// The model with the weights in `bytes`, such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec());
        Self::new(device).try_load_record(ModuleRecord::from_bytes(bytes)?)
    }

    pub fn features(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let [_, length] = tokens.dims();
        let device = tokens.device();
        let positions = Tensor::arange(0..length as i64, &device);
        let count = self.wte.weight.dims()[0];
        check_indices("tokens", &tokens, count);
        let mut x = self.wte.forward(tokens) + self.wpe.forward(positions.unsqueeze());
        for block in &self.h {
            x = block.forward(x);
        }
        self.ln_f.forward(x)
    }

    /// From tokens `[batch, length]` to the logits of each next token.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let [batch, length] = tokens.dims();
        assert!(batch > 0 && length > 0, "batch or length is 0");
        assert!(length <= 1024, "Embedding: an index is out of range.");
        let features = self.features(tokens);
        features.matmul(self.wte.weight.val().transpose().unsqueeze())
    }

    /// Tied to `wte.weight`, which holds it.
    pub fn head(&self) -> &Param<Tensor<2>> {
        &self.wte.weight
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
