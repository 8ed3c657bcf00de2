//! `T5` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use burn::module::{Param, ParamId};
use burn::nn::{
    Dropout, DropoutConfig, Embedding, EmbeddingConfig, Gelu, Linear, LinearConfig, RmsNorm,
    RmsNormConfig,
};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;
use burn::tensor::activation::relu;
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

    pub fn forward(&self, queries: Tensor<1, Int>, keys: Tensor<1, Int>) -> Tensor<3> {
        let ahead = (keys.unsqueeze::<2>() - queries.unsqueeze_dim::<2>(1)).clamp(-128, 128);
        let indices = self
            .buckets
            .val()
            .take::<2, 2>(0, from_start(ahead + 128, self.buckets.dims()[0]));
        let count = self.scores.weight.dims()[0];
        check_indices("embedding", &indices, count);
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
    n_heads: usize,
    d_k: usize,
    score_scale: f64,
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
            n_heads: 8,
            d_k: 64,
            score_scale: 1.0,
        }
    }

    pub fn project(&self, key: Tensor<3>) -> (Tensor<4>, Tensor<4>) {
        let [batch, source, _] = key.dims();
        let key_2 = self.key.forward(key.clone());
        let key_2 = key_2.reshape([batch, source, self.n_heads, self.d_k]);
        let key_2 = key_2.swap_dims(1, 2);
        let value = self.value.forward(key);
        let value = value.reshape([batch, source, self.n_heads, self.d_k]);
        (key_2, value.swap_dims(1, 2))
    }

    fn forward(
        &self,
        query: Tensor<3>,
        key: Option<Tensor<3>>,
        causal: bool,
        cache: Option<&mut AttentionCache>,
        bias: Option<Tensor<3>>,
        projected: Option<(Tensor<4>, Tensor<4>)>,
    ) -> Tensor<3> {
        let [batch, source, _] = query.dims();
        let queries = self.query.forward(query.clone());
        let queries = queries.reshape([batch, source, self.n_heads, self.d_k]);
        let queries = queries.swap_dims(1, 2);
        let (keys, values) = match projected {
            Some(projected) => {
                let keys = projected.0.clone();
                let values = projected.1.clone();
                (keys, values)
            }
            None => {
                let key = key.unwrap_or(query);
                self.project(key)
            }
        };
        let (keys, values) = match cache {
            Some(cache) => cache.append(keys, values),
            None => (keys, values),
        };
        let options = AttentionModuleOptions {
            is_causal: causal,
            scale: Some(self.score_scale),
            ..Default::default()
        };
        let bias = bias.map(|bias| bias.unsqueeze());
        let heads = attend([queries, keys, values], None, bias, options).swap_dims(1, 2);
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
    cross: Option<Attend>,
    pub feed_forward: FeedForward,
}

impl Block {
    fn new(cross: Option<Attend>, device: &Device) -> Self {
        Self {
            own: Attend::new(device),
            cross,
            feed_forward: FeedForward::new(device),
        }
    }

    fn forward(
        &self,
        x: Tensor<3>,
        bias: Tensor<3>,
        memory: Option<Tensor<3>>,
        mut cache: Option<&mut (AttentionCache, (Tensor<4>, Tensor<4>))>,
    ) -> Tensor<3> {
        let cache_2 = cache.as_deref_mut().map(|cache| &mut cache.0);
        let layer_norm = self.own.layer_norm.forward(x.clone());
        let mha = self.own.mha.forward(
            layer_norm,
            None,
            self.cross.is_some(),
            cache_2,
            Some(bias),
            None,
        );
        let x = x + mha;
        let x = match &self.cross {
            Some(cross) => {
                let projected = cache.map(|cache| cache.1.clone());
                let layer_norm = cross.layer_norm.forward(x.clone());
                let mha = cross
                    .mha
                    .forward(layer_norm, memory, false, None, None, projected);
                x + mha
            }
            None => x,
        };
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
    fn new(block: Vec<Block>, device: &Device) -> Self {
        Self {
            bias: RelativeBias::new(device),
            block,
            final_layer_norm: RmsNormConfig::new(512).with_epsilon(1e-6).init(device),
        }
    }

    fn forward(
        &self,
        mut x: Tensor<3>,
        memory: Option<Tensor<3>>,
        cache: Option<&mut [(AttentionCache, (Tensor<4>, Tensor<4>))]>,
    ) -> Tensor<3> {
        let [_, source, _] = x.dims();
        let device = x.device();
        let queries = Tensor::arange(0..source as i64, &device);
        let x = match cache {
            Some(cache) => {
                let position = cache[0].0.position();
                let queries = queries + position as i64;
                let keys = Tensor::arange(0..300, &device);
                let bias = self.bias.forward(queries, keys);
                for (block, cache) in self.block.iter().zip(cache.iter_mut()) {
                    x = block.forward(x, bias.clone(), None, Some(cache));
                }
                x
            }
            None => {
                let bias = self.bias.forward(queries.clone(), queries);
                for block in &self.block {
                    x = block.forward(x, bias.clone(), memory.clone(), None);
                }
                x
            }
        };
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

    /// The model with the weights in `bytes`, such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec());
        Self::new(device).try_load_record(ModuleRecord::from_bytes(bytes)?)
    }

    /// The keys and values that each block of the decoder makes of the encoder's output.
    pub fn project(&self, encoded: Tensor<3>) -> Vec<(Tensor<4>, Tensor<4>)> {
        let [batch, source, _] = encoded.dims();
        assert_eq!(encoded.dims(), [batch, source, 512], "shape of encoded");
        let mut parts = Vec::new();
        for block in &self.decoder.block {
            let (mha, mha_2) = block.cross.as_ref().unwrap().mha.project(encoded.clone());
            parts.push((mha, mha_2));
        }
        parts
    }

    pub fn encode(&self, source: Tensor<2, Int>) -> Tensor<3> {
        let [_, source_len] = source.dims();
        assert!(source_len > 0, "source is 0");
        let count = self.shared.weight.dims()[0];
        check_indices("source", &source, count);
        let shared = self.shared.forward(source);
        self.encoder.forward(shared, None, None)
    }

    pub fn decode(
        &self,
        target: Tensor<2, Int>,
        memory: Option<Tensor<3>>,
        cache: Option<&mut [(AttentionCache, (Tensor<4>, Tensor<4>))]>,
    ) -> Tensor<3> {
        assert!(
            [(false, true), (true, false)].contains(&(memory.is_some(), cache.is_some())),
            "the export has not seen this combination of memory, cache"
        );
        let [batch, length] = target.dims();
        if let Some(memory) = &memory {
            let [_, source, _] = memory.dims();
            assert_eq!(memory.dims(), [batch, source, 512], "shape of memory");
        }
        if let Some(cache) = &cache {
            let past = cache[0].0.position();
            assert_eq!(cache.len(), 6, "length of cache");
            let [_, _, source, _] = cache[0].1.0.dims();
            for cache in cache.iter() {
                assert_eq!(
                    cache.1.0.dims(),
                    [batch, 8, source, 64],
                    "shape of cache.1.0"
                );
                assert_eq!(
                    cache.1.1.dims(),
                    [batch, 8, source, 64],
                    "shape of cache.1.1"
                );
            }
            assert!(
                batch > 0 && length > 0 && source > 0,
                "batch or length or source is 0"
            );
            assert!(
                length + past <= 300,
                "MultiHeadAttention: the cache has no room past its capacity, 300."
            );
        }
        let count = self.shared.weight.dims()[0];
        check_indices("target", &target, count);
        let x = self.shared.forward(target);
        let x = self.decoder.forward(x, memory, cache) / 22.627416997969522;
        x.matmul(self.shared.weight.val().transpose().unsqueeze())
    }

    /// From unpadded tokens `[batch, length]` to the logits of each next token of `target`.
    pub fn forward(&self, source: Tensor<2, Int>, target: Tensor<2, Int>) -> Tensor<3> {
        let [batch, source_len] = source.dims();
        let [_, length] = target.dims();
        assert_eq!(target.dims(), [batch, length], "shape of target");
        assert!(source_len > 0 && length > 0, "source or length is 0");
        self.decode(target, Some(self.encode(source)), None)
    }

    /// Tied to `shared.weight`, which holds it.
    pub fn head(&self) -> &Param<Tensor<2>> {
        &self.shared.weight
    }
}

/// The keys and values that one attention layer keeps while it decodes.
///
/// It starts empty, and grows with each call. `clone` forks it.
#[derive(Clone, Debug, Default)]
pub struct AttentionCache {
    held: Option<(Tensor<4>, Tensor<4>)>,
}

impl AttentionCache {
    pub fn new() -> Self {
        Self::default()
    }

    /// How many positions it holds.
    pub fn position(&self) -> usize {
        self.held.as_ref().map_or(0, |(keys, _)| keys.dims()[2])
    }

    /// Adds `[batch, heads, positions, d]` of each, and gives all that it then holds.
    pub fn append(&mut self, key: Tensor<4>, value: Tensor<4>) -> (Tensor<4>, Tensor<4>) {
        let all = match self.held.take() {
            Some((keys, values)) => (
                Tensor::cat(vec![keys, key], 2),
                Tensor::cat(vec![values, value], 2),
            ),
            None => (key, value),
        };
        self.held.insert(all).clone()
    }

    pub fn keys(&self) -> Tensor<4> {
        self.held.as_ref().expect("the cache is empty").0.clone()
    }

    pub fn values(&self) -> Tensor<4> {
        self.held.as_ref().expect("the cache is empty").1.clone()
    }
}

/// Burn's attention, with shared heads of keys, and a mask and a bias that broadcast.
fn attend(
    [query, key, value]: [Tensor<4>; 3],
    mask: Option<Tensor<4, Bool>>,
    bias: Option<Tensor<4>>,
    options: burn::tensor::ops::AttentionModuleOptions,
) -> Tensor<4> {
    let (key, value, mut bias) = attention_inputs(&query, [key, value], mask, bias);
    let [key, value, rest] = set_aside(&query, [key, value], &mut bias, options.is_causal);
    burn::tensor::module::attention(query, key, value, None, bias, options) + rest
}

/// The keys, values and bias for each query head. What `mask` hides gets the lowest bias, so a row
/// that is wholly masked weighs its keys equally, as in Python.
fn attention_inputs(
    query: &Tensor<4>,
    [mut key, mut value]: [Tensor<4>; 2],
    mask: Option<Tensor<4, Bool>>,
    bias: Option<Tensor<4>>,
) -> (Tensor<4>, Tensor<4>, Option<Tensor<4>>) {
    const LOWEST: f64 = -1e30;
    let [batch, heads, queries, _] = query.dims();
    let [_, key_heads, keys, _] = key.dims();
    if heads != key_heads {
        let repeated = |x: Tensor<4>| x.unsqueeze_dim::<5>(2).repeat_dim(2, heads / key_heads);
        [key, value] = [key, value].map(|x| repeated(x).flatten(1, 2));
    }
    // With a cache, a mask or a bias may have columns for slots that are still empty.
    let scores = [batch, heads, queries, keys];
    let mut bias = bias.map(|x| x.slice_dim(3, ..keys).clamp_min(LOWEST).expand(scores));
    if let Some(mask) = mask {
        let mask = mask.slice_dim(3, ..keys).expand(scores);
        let zeros = || Tensor::zeros(scores, (&query.device(), query.dtype()));
        bias = Some(bias.unwrap_or_else(zeros).mask_fill(mask, LOWEST));
    }
    if let Some(bias) = &bias {
        // Padding may hold NaN, which a weight of 0 would not keep out.
        let unseen = bias.clone().max_dim(2).lower_equal_scalar(LOWEST);
        [key, value] = [key, value].map(|x| {
            let is_odd = x.clone().is_finite().bool_not();
            x.mask_fill(is_odd.bool_and(unseen.clone().transpose()), 0.0)
        });
    }
    (key, value, bias)
}

/// Panics where Python raises: unless every index is below `count`, and none is negative.
#[track_caller]
fn check_indices<const D: usize>(name: &str, indices: &Tensor<D, Int>, count: usize) {
    for index in indices.to_data().iter::<i64>() {
        let fits = (0..count as i64).contains(&index);
        assert!(fits, "{name}: the index {index} is outside 0..{count}");
    }
}

/// Indices as Burn takes them: in Python, a negative one counts from the end.
#[track_caller]
fn from_start<const D: usize>(indices: Tensor<D, Int>, size: usize) -> Tensor<D, Int> {
    for index in indices.to_data().iter::<i64>() {
        let fits = (-(size as i64)..size as i64).contains(&index);
        assert!(fits, "the index {index} is outside an axis of {size}");
    }
    let is_negative = indices.clone().lower_scalar(0);
    let wrapped = indices.clone() + size as i64;
    indices.mask_where(is_negative, wrapped)
}

/// Takes each NaN and infinity out of the keys and values, since a weight of 0 would not keep it
/// from a query. Also gives what to add to the result, for the queries that do see one.
fn set_aside(
    query: &Tensor<4>,
    [key, value]: [Tensor<4>; 2],
    bias: &mut Option<Tensor<4>>,
    is_causal: bool,
) -> [Tensor<4>; 3] {
    let (device, queries) = (query.device(), query.dims()[2]);
    let [batch, heads, keys, width] = value.dims();
    let mut seen = match bias {
        Some(bias) => bias.clone().greater_scalar(-1e30).float(),
        None if is_causal && queries > 1 => Tensor::ones([1, 1, queries, keys], &device),
        None => {
            let nothing = Tensor::zeros([1; 4], (&device, query.dtype()));
            return [key, value, nothing];
        }
    };
    if is_causal {
        let past = (keys - queries) as i64;
        seen = seen.tril(past);
        *bias = bias.take().map(|x| x.tril(past));
    }
    let is_odd = |x: &Tensor<4>| x.clone().is_finite().bool_not();
    let sees_odd = |x: &Tensor<4>| {
        let count = seen.clone().matmul(is_odd(x).any_dim(3).float());
        count.greater_scalar(0.0)
    };
    let odd_values = value.clone().mask_fill(value.clone().is_finite(), 0.0);
    let rest = odd_values.detach().sum_dim(2);
    let rest = rest
        .expand([batch, heads, queries, width])
        .mask_fill(sees_odd(&value).bool_not(), 0.0)
        .mask_fill(sees_odd(&key), f64::NAN);
    let [key, value] = [key, value].map(|x| x.clone().mask_fill(is_odd(&x), 0.0));
    [key, value, rest]
}
