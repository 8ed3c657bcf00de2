//! `Llama` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

use burn::module::Param;
use burn::nn::{
    Embedding, EmbeddingConfig, Initializer, Linear, LinearConfig, RmsNorm, RmsNormConfig, SwiGlu,
    SwiGluConfig,
};
use burn::prelude::*;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

/// burngen's `nn.RotaryEncoding`.
#[derive(Module, Debug)]
pub struct RotaryEncoding {
    pub freq_complex: Param<Tensor<3>>,
}

impl RotaryEncoding {
    pub fn new(device: &Device) -> Self {
        Self {
            freq_complex: Initializer::Zeros
                .init([2, 8192, 64], device)
                .set_require_grad(false),
        }
    }

    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let [_, _, length, _] = x.dims();
        let y = self.freq_complex.val().slice_dim(1, ..length);
        let z = x.clone() * y.clone().select_dim::<2>(0, 0).unsqueeze();
        let x_2 = x.clone().slice_dim(3, 32..);
        z + Tensor::cat(vec![x_2, x.slice_dim(3, ..32)], 3) * y.select_dim::<2>(0, 1).unsqueeze()
    }
}

#[derive(Module, Debug)]
pub struct Attention {
    pub q_proj: Linear,
    pub k_proj: Linear,
    pub v_proj: Linear,
    pub o_proj: Linear,
}

impl Attention {
    pub fn new(device: &Device) -> Self {
        Self {
            q_proj: LinearConfig::new(576, 576).with_bias(false).init(device),
            k_proj: LinearConfig::new(576, 192).with_bias(false).init(device),
            v_proj: LinearConfig::new(576, 192).with_bias(false).init(device),
            o_proj: LinearConfig::new(576, 576).with_bias(false).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>, rotary: &RotaryEncoding) -> Tensor<3> {
        let [batch, length, _] = x.dims();
        let query = self.q_proj.forward(x.clone());
        let query = query.reshape([batch, length, 9, 64]).swap_dims(1, 2);
        let key = self.k_proj.forward(x.clone());
        let key = key.reshape([batch, length, 3, 64]).swap_dims(1, 2);
        let value = self.v_proj.forward(x).reshape([batch, length, 3, 64]);
        let value = value.swap_dims(1, 2);
        let query = rotary.forward(query);
        let key = rotary.forward(key);
        let options = AttentionModuleOptions {
            is_causal: true,
            ..Default::default()
        };
        let key = repeat_heads(key, 3);
        let heads = attention(query, key, repeat_heads(value, 3), None, None, options);
        let heads = heads.swap_dims(1, 2).reshape([batch, length, 576]);
        self.o_proj.forward(heads)
    }
}

#[derive(Module, Debug)]
pub struct Block {
    pub input_layernorm: RmsNorm,
    pub self_attn: Attention,
    pub post_attention_layernorm: RmsNorm,
    pub gated: SwiGlu,
    pub down_proj: Linear,
}

impl Block {
    pub fn new(device: &Device) -> Self {
        Self {
            input_layernorm: RmsNormConfig::new(576).init(device),
            self_attn: Attention::new(device),
            post_attention_layernorm: RmsNormConfig::new(576).init(device),
            gated: SwiGluConfig::new(576, 1536).init(device),
            down_proj: LinearConfig::new(1536, 576).with_bias(false).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>, rotary: &RotaryEncoding) -> Tensor<3> {
        let y = self.input_layernorm.forward(x.clone());
        let x = x + self.self_attn.forward(y, rotary);
        let y = self.post_attention_layernorm.forward(x.clone());
        x + self.down_proj.forward(self.gated.forward(y))
    }
}

#[derive(Module, Debug)]
pub struct Llama {
    pub embed_tokens: Embedding,
    pub rotary: RotaryEncoding,
    pub layers: Vec<Block>,
    pub norm: RmsNorm,
}

impl Llama {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            embed_tokens: EmbeddingConfig::new(49152, 576).init(device),
            rotary: RotaryEncoding::new(device),
            layers: (0..30).map(|_| Block::new(device)).collect(),
            norm: RmsNormConfig::new(576).init(device),
        }
    }

    pub fn features(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let mut x = self.embed_tokens.forward(tokens);
        for block in &self.layers {
            x = block.forward(x, &self.rotary);
        }
        self.norm.forward(x)
    }

    /// From tokens `[batch, length]` to the logits of each next token.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let features = self.features(tokens);
        features.matmul(self.embed_tokens.weight.val().transpose().unsqueeze())
    }

    /// Tied to `embed_tokens.weight`, which holds it.
    pub fn head(&self) -> &Param<Tensor<2>> {
        &self.embed_tokens.weight
    }
}

/// Each head of keys or values, once for each of the query heads that share it.
fn repeat_heads(x: Tensor<4>, times: usize) -> Tensor<4> {
    x.unsqueeze_dim::<5>(2).repeat_dim(2, times).flatten(1, 2)
}
