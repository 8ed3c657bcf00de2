//! `Llama` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

use alloc::string::String;
use alloc::string::ToString;
use alloc::vec;
use alloc::vec::Vec;
use burn::module::Param;
use burn::nn::{
    Embedding, EmbeddingConfig, Initializer, Linear, LinearConfig, RmsNorm, RmsNormConfig, SwiGlu,
    SwiGluConfig,
};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;
use burn::tensor::module::linear;
use burn::tensor::ops::AttentionModuleOptions;

#[derive(Config, Debug, PartialEq)]
pub struct RopeConfig {
    #[config(default = "\"default\".into()")]
    pub rope_type: String,
    #[config(default = 10000.0)]
    pub rope_theta: f64,
    pub factor: Option<f64>,
    pub low_freq_factor: Option<f64>,
    pub high_freq_factor: Option<f64>,
    pub original_max_position_embeddings: Option<usize>,
}

/// The names and the defaults are those of transformers.
#[derive(Config, Debug, PartialEq)]
pub struct LlamaConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: Option<usize>,
    pub head_dim: Option<usize>,
    #[config(default = 2048)]
    pub max_position_embeddings: usize,
    #[config(default = 1e-6)]
    pub rms_norm_eps: f64,
    #[config(default = false)]
    pub attention_bias: bool,
    #[config(default = false)]
    pub mlp_bias: bool,
    #[config(default = false)]
    pub tie_word_embeddings: bool,
    #[config(default = "Some(serde_json::from_str(\"2\").unwrap())")]
    pub eos_token_id: Option<serde_json::Value>,
    #[config(default = "RopeConfig::new()")]
    pub rope_parameters: RopeConfig,
}

impl LlamaConfig {
    /// The config of `model.bpk`.
    pub fn exported() -> Self {
        Self::new(49152, 576, 1536, 30, 9)
            .with_num_key_value_heads(Some(3))
            .with_max_position_embeddings(8192)
            .with_rms_norm_eps(1e-5)
            .with_tie_word_embeddings(true)
            .with_rope_parameters(RopeConfig::new().with_rope_theta(100000.0))
    }

    /// Builds the layers. `load_file` then gives them their weights.
    ///
    /// Until then, Burn's layers have Burn's initial values, and any other tensor is zeros.
    pub fn init(&self, device: &Device) -> Llama {
        let exported = Self::exported();
        assert_eq!(
            self.vocab_size, exported.vocab_size,
            "vocab_size is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.hidden_size, exported.hidden_size,
            "hidden_size is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.intermediate_size, exported.intermediate_size,
            "intermediate_size is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.num_hidden_layers, exported.num_hidden_layers,
            "num_hidden_layers is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.num_attention_heads, exported.num_attention_heads,
            "num_attention_heads is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.num_key_value_heads, exported.num_key_value_heads,
            "num_key_value_heads is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.head_dim, exported.head_dim,
            "head_dim is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.max_position_embeddings, exported.max_position_embeddings,
            "max_position_embeddings is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.attention_bias, exported.attention_bias,
            "attention_bias is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.mlp_bias, exported.mlp_bias,
            "mlp_bias is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.tie_word_embeddings, exported.tie_word_embeddings,
            "tie_word_embeddings is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.eos_token_id, exported.eos_token_id,
            "eos_token_id is fixed in this crate: export it again to change that"
        );
        assert_eq!(
            self.rope_parameters, exported.rope_parameters,
            "rope_parameters is fixed in this crate: export it again to change that"
        );
        Llama {
            embed_tokens: EmbeddingConfig::new(49152, 576).init(device),
            rotary: RotaryEncoding::new(device),
            layers: (0..30).map(|_| Block::new(self, device)).collect(),
            norm: RmsNormConfig::new(576)
                .with_epsilon(self.rms_norm_eps)
                .init(device),
            lm_head: TiedLinear::new(device),
            config: self.clone(),
        }
    }
}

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

    fn forward(&self, x: Tensor<4>, offset: usize) -> Tensor<4> {
        let [_, _, length, width] = x.dims();
        let y = self.freq_complex.val().narrow(1, offset, length);
        let z = x.clone() * y.clone().select_dim::<2>(0, 0).unsqueeze();
        let x_2 = x.clone().slice_dim(3, width / 2..);
        let x = Tensor::cat(vec![x_2, x.slice_dim(3, ..width / 2)], 3);
        z + x * y.select_dim::<2>(0, 1).unsqueeze()
    }
}

#[derive(Module, Debug)]
pub struct Attention {
    pub q_proj: Linear,
    pub k_proj: Linear,
    pub v_proj: Linear,
    pub o_proj: Linear,
    heads: usize,
    kv_heads: usize,
    d_head: usize,
}

impl Attention {
    pub fn new(device: &Device) -> Self {
        Self {
            q_proj: LinearConfig::new(576, 576).with_bias(false).init(device),
            k_proj: LinearConfig::new(576, 192).with_bias(false).init(device),
            v_proj: LinearConfig::new(576, 192).with_bias(false).init(device),
            o_proj: LinearConfig::new(576, 576).with_bias(false).init(device),
            heads: 9,
            kv_heads: 3,
            d_head: 64,
        }
    }

    pub fn forward(
        &self,
        x: Tensor<3>,
        cache: Option<&mut AttentionCache>,
        rotary: &RotaryEncoding,
    ) -> Tensor<3> {
        let [batch, length, _] = x.dims();
        let query = self.q_proj.forward(x.clone());
        let query = query.reshape([batch, length, self.heads, self.d_head]);
        let query = query.swap_dims(1, 2);
        let key = self.k_proj.forward(x.clone());
        let key = key.reshape([batch, length, self.kv_heads, self.d_head]);
        let key = key.swap_dims(1, 2);
        let value = self.v_proj.forward(x);
        let value = value.reshape([batch, length, self.kv_heads, self.d_head]);
        let value = value.swap_dims(1, 2);
        let at = match &cache {
            Some(cache) => cache.position(),
            None => 0,
        };
        let query = rotary.forward(query, at);
        let key = rotary.forward(key, at);
        let (key, value) = match cache {
            Some(cache) => cache.append(key, value),
            None => (key, value),
        };
        let options = AttentionModuleOptions {
            is_causal: true,
            ..Default::default()
        };
        let heads = attend([query, key, value], None, None, options);
        let heads = heads.swap_dims(1, 2);
        let heads = heads.reshape([batch, length, self.heads * self.d_head]);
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
    fn new(config: &LlamaConfig, device: &Device) -> Self {
        Self {
            input_layernorm: RmsNormConfig::new(576)
                .with_epsilon(config.rms_norm_eps)
                .init(device),
            self_attn: Attention::new(device),
            post_attention_layernorm: RmsNormConfig::new(576)
                .with_epsilon(config.rms_norm_eps)
                .init(device),
            gated: SwiGluConfig::new(576, 1536).init(device),
            down_proj: LinearConfig::new(1536, 576).with_bias(false).init(device),
        }
    }

    pub fn forward(
        &self,
        x: Tensor<3>,
        cache: Option<&mut AttentionCache>,
        rotary: &RotaryEncoding,
    ) -> Tensor<3> {
        let y = self.input_layernorm.forward(x.clone());
        let x = x + self.self_attn.forward(y, cache, rotary);
        let y = self.post_attention_layernorm.forward(x.clone());
        x + self.down_proj.forward(self.gated.forward(y))
    }
}

/// burngen's `nn.TiedLinear`, whose `weight` is tied to another place of the model.
#[derive(Module, Debug)]
pub struct TiedLinear {}

impl TiedLinear {
    pub fn new(_device: &Device) -> Self {
        Self {}
    }

    pub fn forward(&self, x: Tensor<3>, weight: Tensor<2>) -> Tensor<3> {
        linear(x, weight.transpose(), None)
    }
}

/// From tokens `[batch, length]` to logits.
///
/// Rows of different lengths are padded on the left. `padding` is true there, and has a column for
/// each token or, with a cache, for each of its slots.
#[derive(Module, Debug)]
pub struct Llama {
    pub embed_tokens: Embedding,
    pub rotary: RotaryEncoding,
    pub layers: Vec<Block>,
    pub norm: RmsNorm,
    pub lm_head: TiedLinear,
    #[module(skip)]
    config: LlamaConfig,
}

impl Llama {
    /// Builds the layers for the config of `model.bpk`. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        LlamaConfig::exported().init(device)
    }

    /// The model of a weights file, built from the config that the file carries.
    #[cfg(feature = "std")]
    pub fn from_file(
        path: impl AsRef<std::path::Path>,
        device: &Device,
    ) -> Result<Self, RecordError> {
        let config = Self::config_in(&burn_pack::Reader::from_file(&path)?)?;
        config.init(device).try_load_file(path)
    }

    /// As `from_file`, for bytes such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec()).shared();
        let config = Self::config_in(&burn_pack::Reader::from_bytes(bytes.clone())?)?;
        let record = ModuleRecord::from_bytes(bytes)?;
        config.init(device).try_load_record(record)
    }

    /// A file that Burn saved carries no config, and is taken to have that of `model.bpk`.
    fn config_in(file: &burn_pack::Reader) -> Result<LlamaConfig, RecordError> {
        let Some(text) = file.metadata().get("burngen.config") else {
            return Ok(LlamaConfig::exported());
        };
        serde_json::from_str(text)
            .and_then(|note: serde_json::Value| serde_json::from_value(note["config"].clone()))
            .map_err(|error| RecordError::Validation(error.to_string()))
    }

    /// The config that the model was built from.
    pub fn config(&self) -> &LlamaConfig {
        &self.config
    }

    fn features(&self, tokens: Tensor<2, Int>, cache: Option<&mut [AttentionCache]>) -> Tensor<3> {
        let count = self.embed_tokens.weight.dims()[0];
        check_indices("tokens", &tokens, count);
        let mut x = self.embed_tokens.forward(tokens);
        let x = match cache {
            Some(cache) => {
                for (block, cache) in self.layers.iter().zip(cache.iter_mut()) {
                    x = block.forward(x, Some(cache), &self.rotary);
                }
                x
            }
            None => {
                for block in &self.layers {
                    x = block.forward(x, None, &self.rotary);
                }
                x
            }
        };
        self.norm.forward(x)
    }

    /// The logits of each next token, `[batch, length, vocabulary]`.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let [_, length] = tokens.dims();
        assert!(length > 0, "length is 0");
        assert!(
            length <= 8192,
            "RotaryEncoding: length positions from offset 0 do not fit its 8192"
        );
        let features = self.features(tokens, None);
        let weight = self.embed_tokens.weight.val();
        self.lm_head.forward(features, weight)
    }

    /// Add `tokens` to the cache, and give the last position's logits, `[batch, vocabulary]`.
    pub fn next_logits(&self, tokens: Tensor<2, Int>, cache: &mut [AttentionCache]) -> Tensor<2> {
        let [batch, length] = tokens.dims();
        let past = cache[0].position();
        assert_eq!(cache.len(), 30, "length of cache");
        assert!(batch > 0 && length > 0, "batch or length is 0");
        assert!(
            length + past <= 8192,
            "RotaryEncoding: length positions from offset past do not fit its 8192"
        );
        let x = self.features(tokens, Some(cache)).slice_dim(1, -1..);
        let x = self.lm_head.forward(x, self.embed_tokens.weight.val());
        x.select_dim::<2>(1, 0)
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
    let (key, value, bias) = attention_inputs(&query, [key, value], mask, bias);
    burn::tensor::module::attention(query, key, value, None, bias, options)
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
