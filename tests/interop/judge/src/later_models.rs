//! Layers and settings that Burn has from 0.21 on. The twin is in `tests/interop/models.py`.

use burn::nn::activation::ActivationConfig;
use burn::nn::conv::*;
use burn::nn::interpolate::*;
use burn::nn::pool::*;
use burn::nn::*;
use burn::prelude::*;
use serde_json::{Value, json};

use crate::models::{Model, report, wave};

#[derive(Module, Debug)]
pub struct Later<B: Backend> {
    conv: Conv3d<B>,
    line_up: ConvTranspose1d<B>,
    volume_up: ConvTranspose3d<B>,
    pool: MaxPool1d,
    resize: Interpolate2d,
    instance_norm: InstanceNorm<B>,
    layer_norm: LayerNorm<B>,
    rnn: Rnn<B>,
    bi_rnn: BiRnn<B>,
    bi_gru: BiGru<B>,
    embedding: Embedding<B>,
}

impl<B: Backend> Model<B> for Later<B> {
    fn new(device: &Device<B>) -> Self {
        Self {
            conv: Conv3dConfig::new([2, 3], [1, 2, 3]).init(device),
            line_up: ConvTranspose1dConfig::new([3, 2], 3)
                .with_stride(2)
                .init(device),
            volume_up: ConvTranspose3dConfig::new([2, 1], [2, 1, 2]).init(device),
            pool: MaxPool1dConfig::new(3).with_ceil_mode(true).init(),
            resize: Interpolate2dConfig::new()
                .with_output_size(Some([5, 3]))
                .with_mode(InterpolateMode::Linear)
                .init(),
            instance_norm: InstanceNormConfig::new(3).init(device),
            layer_norm: LayerNormConfig::new(4).with_bias(false).init(device),
            rnn: RnnConfig::new(4, 3, true)
                .with_reverse(true)
                .with_clip(Some(0.7))
                .with_hidden_activation(ActivationConfig::Relu)
                .init(device),
            bi_rnn: BiRnnConfig::new(4, 2, false).init(device),
            bi_gru: BiGruConfig::new(4, 2, true).init(device),
            embedding: EmbeddingConfig::new(3, 2).init(device),
        }
    }

    fn outputs(&self) -> Value {
        let (line, volume) = (|| wave([2, 3, 4]), || wave([1, 2, 2, 3, 4]));
        let image: Tensor<B, 4> = wave([1, 2, 3, 4]);
        let (steps, last) = self.rnn.forward(line(), None);
        let (both, lasts) = self.bi_gru.forward(line(), None);
        json!({
            "conv": report(self.conv.forward(volume())),
            "line_up": report(self.line_up.forward(line())),
            "volume_up": report(self.volume_up.forward(volume())),
            "pool": report(self.pool.forward(line())),
            "resize": report(self.resize.forward(image)),
            "instance_norm": report(self.instance_norm.forward(line())),
            "layer_norm": report(self.layer_norm.forward(line())),
            "rnn": report(steps),
            "rnn_last": report(last.hidden),
            "bi_rnn": report(self.bi_rnn.forward(line(), None).0),
            "bi_gru": report(both),
            "bi_gru_last": report(lasts),
            "embedding": report(self.embedding.weight.val()),
        })
    }
}
