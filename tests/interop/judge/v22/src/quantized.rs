//! Mappers to and from any quantized form, and a model with room for blocks.

use burn::module::ModuleMapper;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::quantization::QuantScheme;
use serde_json::{Value, json};

use crate::Of;
use crate::models::{Model, report, wave};

/// Quantizes the matrices that the scheme's blocks divide.
pub struct QuantizeAs(pub QuantScheme);

impl ModuleMapper for QuantizeAs {
    fn map_float<const D: usize>(&mut self, param: Of<D>) -> Of<D> {
        let block = self.0.block_size().map_or([1; D], |size| size.as_dim());
        let mut axes = param.val().dims().into_iter().zip(block);
        if D == 2 && axes.all(|(size, extent)| size % extent as usize == 0) {
            return param.map(|x| x.quantize_dynamic(&self.0));
        }
        param
    }
}

pub struct Dequantize;

impl ModuleMapper for Dequantize {
    fn map_float<const D: usize>(&mut self, param: Of<D>) -> Of<D> {
        param.map(Tensor::dequantize)
    }
}

/// Rows of 8 or 16 fill the words into which Burn packs 4 bits. Those of `tall` do not.
#[derive(Module, Debug)]
pub struct Wide {
    table: Embedding,
    mix: Linear,
    conv: Conv2d,
    tall: Linear,
}

impl Model for Wide {
    fn new(device: &Device) -> Self {
        Self {
            table: EmbeddingConfig::new(4, 16).init(device),
            mix: LinearConfig::new(16, 8).init(device),
            conv: Conv2dConfig::new([4, 2], [1, 8]).init(device),
            tall: LinearConfig::new(256, 3).init(device),
        }
    }

    fn outputs(&self) -> Value {
        let tokens = Tensor::from_data([[3, 0, 1]], &Device::default());
        json!({
            "mix": report(self.mix.forward(self.table.forward(tokens))),
            "conv": report(self.conv.forward(wave([1, 4, 2, 9]))),
            "tall": report(self.tall.forward(wave([2, 256]))),
        })
    }
}
