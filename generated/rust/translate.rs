//! `T5` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

use burn::module::{Param, ParamId};
use burn::nn::{
    Dropout, DropoutConfig, Embedding, EmbeddingConfig, Gelu, Linear, LinearConfig, RmsNorm,
    RmsNormConfig,
};
use burn::prelude::*;
use burn::tensor::activation::relu;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

/// A score for each head and distance. Far distances share buckets, on a logarithmic scale.
#[derive(Module, Debug)]
pub struct RelativeBias {
    pub scores: Embedding,
    pub buckets: Param<Tensor<1, Int>>,
}

impl RelativeBias {
    pub fn new(device: &Device) -> Self {
        Self {
            scores: EmbeddingConfig::new(32, 8).init(device),
            buckets: Param::initialized(ParamId::new(), Tensor::zeros([257], device)),
        }
    }

    pub fn forward(&self, queries: Tensor<1, Int>) -> Tensor<3> {
        let ahead = queries.clone().unsqueeze::<2>() - queries.unsqueeze_dim::<2>(1);
        let ahead = ahead.clamp(-128, 128);
        let indices = self
            .buckets
            .val()
            .take::<2, 2>(0, from_start(ahead + 128, 257));
        self.scores.forward(indices).permute([2, 0, 1])
    }
}

/// burngen's `nn.MultiHeadAttention`.
#[derive(Module, Debug)]
pub struct MultiHeadAttention {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    pub dropout: Dropout,
    pub activation: Gelu,
}

impl MultiHeadAttention {
    pub fn new(device: &Device) -> Self {
        Self {
            query: LinearConfig::new(512, 512).with_bias(false).init(device),
            key: LinearConfig::new(512, 512).with_bias(false).init(device),
            value: LinearConfig::new(512, 512).with_bias(false).init(device),
            output: LinearConfig::new(512, 512).with_bias(false).init(device),
            dropout: DropoutConfig::new(0.0).init(),
            activation: Gelu::new(),
        }
    }

    /// One form of `forward`, first met at `encoder.block.0.own.mha`.
    /// Other ranks or settings have their own.
    pub fn forward(&self, query: Tensor<3>, bias: Tensor<3>) -> Tensor<3> {
        let [batch, source, _] = query.dims();
        let queries = self.query.forward(query.clone());
        let queries = queries.reshape([batch, source, 8, 64]).swap_dims(1, 2);
        let keys = self.key.forward(query.clone());
        let keys = keys.reshape([batch, source, 8, 64]).swap_dims(1, 2);
        let values = self.value.forward(query).reshape([batch, source, 8, 64]);
        let values = values.swap_dims(1, 2);
        let options = AttentionModuleOptions {
            scale: Some(1.0),
            ..Default::default()
        };
        let bias = bias.expand([batch, 8, source, source]);
        let heads = attention(queries, keys, values, None, Some(bias), options).swap_dims(1, 2);
        self.output.forward(heads.flatten::<3>(2, 3))
    }

    /// One form of `forward`, first met at `decoder.block.0.own.mha`.
    /// Other ranks or settings have their own.
    pub fn forward_2(&self, query: Tensor<3>, bias: Tensor<3>) -> Tensor<3> {
        let [batch, length, _] = query.dims();
        let queries = self.query.forward(query.clone());
        let queries = queries.reshape([batch, length, 8, 64]).swap_dims(1, 2);
        let keys = self.key.forward(query.clone());
        let keys = keys.reshape([batch, length, 8, 64]).swap_dims(1, 2);
        let values = self.value.forward(query).reshape([batch, length, 8, 64]);
        let values = values.swap_dims(1, 2);
        let options = AttentionModuleOptions {
            is_causal: true,
            scale: Some(1.0),
            ..Default::default()
        };
        let bias = bias.expand([batch, 8, length, length]);
        let heads = attention(queries, keys, values, None, Some(bias), options).swap_dims(1, 2);
        self.output.forward(heads.flatten::<3>(2, 3))
    }

    /// One form of `forward`, first met at `decoder.block.0.cross.mha`.
    /// Other ranks or settings have their own.
    pub fn forward_3(&self, query: Tensor<3>, key: Tensor<3>) -> Tensor<3> {
        let [batch, length, _] = query.dims();
        let [_, source, _] = key.dims();
        let queries = self.query.forward(query).reshape([batch, length, 8, 64]);
        let queries = queries.swap_dims(1, 2);
        let keys = self.key.forward(key.clone());
        let keys = keys.reshape([batch, source, 8, 64]).swap_dims(1, 2);
        let values = self.value.forward(key).reshape([batch, source, 8, 64]);
        let values = values.swap_dims(1, 2);
        let options = AttentionModuleOptions {
            scale: Some(1.0),
            ..Default::default()
        };
        let heads = attention(queries, keys, values, None, None, options).swap_dims(1, 2);
        self.output.forward(heads.flatten::<3>(2, 3))
    }
}

#[derive(Module, Debug)]
pub struct Attend {
    pub layer_norm: RmsNorm,
    pub mha: MultiHeadAttention,
}

impl Attend {
    pub fn new(device: &Device) -> Self {
        Self {
            layer_norm: RmsNormConfig::new(512).with_epsilon(1e-6).init(device),
            mha: MultiHeadAttention::new(device),
        }
    }
}

#[derive(Module, Debug)]
pub struct FeedForward {
    pub layer_norm: RmsNorm,
    pub wi: Linear,
    pub wo: Linear,
}

impl FeedForward {
    pub fn new(device: &Device) -> Self {
        Self {
            layer_norm: RmsNormConfig::new(512).with_epsilon(1e-6).init(device),
            wi: LinearConfig::new(512, 2048).with_bias(false).init(device),
            wo: LinearConfig::new(2048, 512).with_bias(false).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let y = relu(self.wi.forward(self.layer_norm.forward(x.clone())));
        x + self.wo.forward(y)
    }
}

#[derive(Module, Debug)]
pub struct Block {
    pub own: Attend,
    pub cross: Option<Attend>,
    pub feed_forward: FeedForward,
}

impl Block {
    pub fn new(cross: Option<Attend>, device: &Device) -> Self {
        Self {
            own: Attend::new(device),
            cross,
            feed_forward: FeedForward::new(device),
        }
    }

    /// One form of `forward`, first met at `encoder.block.0`.
    /// Other ranks or settings have their own.
    pub fn forward(&self, x: Tensor<3>, bias: Tensor<3>) -> Tensor<3> {
        let x = x.clone() + self.own.mha.forward(self.own.layer_norm.forward(x), bias);
        self.feed_forward.forward(x)
    }

    /// One form of `forward`, first met at `decoder.block.0`.
    /// Other ranks or settings have their own.
    pub fn forward_2(&self, x: Tensor<3>, bias: Tensor<3>, memory: Tensor<3>) -> Tensor<3> {
        let x = x.clone() + self.own.mha.forward_2(self.own.layer_norm.forward(x), bias);
        let cross = self.cross.as_ref().unwrap();
        let x = x.clone() + cross.mha.forward_3(cross.layer_norm.forward(x), memory);
        self.feed_forward.forward(x)
    }
}

#[derive(Module, Debug)]
pub struct Stack {
    pub bias: RelativeBias,
    pub block: Vec<Block>,
    pub final_layer_norm: RmsNorm,
}

impl Stack {
    pub fn new(block: Vec<Block>, device: &Device) -> Self {
        Self {
            bias: RelativeBias::new(device),
            block,
            final_layer_norm: RmsNormConfig::new(512).with_epsilon(1e-6).init(device),
        }
    }

    /// One form of `forward`, first met at `encoder`.
    /// Other ranks or settings have their own.
    pub fn forward(&self, mut x: Tensor<3>) -> Tensor<3> {
        let [_, source, _] = x.dims();
        let device = x.device();
        let queries = Tensor::arange(0..source as i64, &device);
        let bias = self.bias.forward(queries);
        for block in &self.block {
            x = block.forward(x, bias.clone());
        }
        self.final_layer_norm.forward(x)
    }

    /// One form of `forward`, first met at `decoder`.
    /// Other ranks or settings have their own.
    pub fn forward_2(&self, mut x: Tensor<3>, memory: Tensor<3>) -> Tensor<3> {
        let [_, length, _] = x.dims();
        let device = x.device();
        let queries = Tensor::arange(0..length as i64, &device);
        let bias = self.bias.forward(queries);
        for block in &self.block {
            x = block.forward_2(x, bias.clone(), memory.clone());
        }
        self.final_layer_norm.forward(x)
    }
}

#[derive(Module, Debug)]
pub struct T5 {
    pub shared: Embedding,
    pub encoder: Stack,
    pub decoder: Stack,
}

impl T5 {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            shared: EmbeddingConfig::new(32128, 512).init(device),
            encoder: Stack::new((0..6).map(|_| Block::new(None, device)).collect(), device),
            decoder: Stack::new(
                (0..6)
                    .map(|_| Block::new(Some(Attend::new(device)), device))
                    .collect(),
                device,
            ),
        }
    }

    pub fn encode(&self, source: Tensor<2, Int>) -> Tensor<3> {
        self.encoder.forward(self.shared.forward(source))
    }

    pub fn decode(&self, target: Tensor<2, Int>, memory: Tensor<3>) -> Tensor<3> {
        let x = self.decoder.forward_2(self.shared.forward(target), memory) / 22.627416997969522;
        x.matmul(self.shared.weight.val().transpose().unsqueeze())
    }

    /// From unpadded tokens `[batch, length]` to the logits of each next token of `target`.
    pub fn forward(&self, source: Tensor<2, Int>, target: Tensor<2, Int>) -> Tensor<3> {
        self.decode(target, self.encode(source))
    }

    /// Tied to `shared.weight`, which holds it.
    pub fn head(&self) -> &Param<Tensor<2>> {
        &self.shared.weight
    }
}

/// Indices as Burn takes them: in Python, a negative one counts from the end.
fn from_start<const D: usize>(indices: Tensor<D, Int>, size: usize) -> Tensor<D, Int> {
    let is_negative = indices.clone().lower_scalar(0);
    let wrapped = indices.clone() + size as i64;
    indices.mask_where(is_negative, wrapped)
}
