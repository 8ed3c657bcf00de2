//! `UNet` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, PaddingConfig2d, Relu};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;
use burn::tensor::module::{interpolate, max_pool2d};
use burn::tensor::ops::{InterpolateMode, InterpolateOptions, MaxPoolOptions};

/// burngen's `nn.Sequential`.
#[derive(Module, Debug)]
pub struct Sequential {
    pub layers: (Conv2d, BatchNorm, Relu),
}

impl Sequential {
    fn new(channels_in: usize, channels_out: usize, device: &Device) -> Self {
        Self {
            layers: (
                Conv2dConfig::new([channels_in, channels_out], [3, 3])
                    .with_padding(PaddingConfig2d::Same)
                    .with_bias(false)
                    .init(device),
                BatchNormConfig::new(channels_out).init(device),
                Relu::new(),
            ),
        }
    }

    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let x = self.layers.0.forward(x);
        let x = self.layers.1.forward(x);
        self.layers.2.forward(x)
    }
}

#[derive(Module, Debug)]
pub struct UNet {
    pub down: Vec<Sequential>,
    pub up: Vec<Sequential>,
    pub head: Conv2d,
}

impl UNet {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            down: vec![
                Sequential::new(1, 8, device),
                Sequential::new(8, 16, device),
                Sequential::new(16, 32, device),
            ],
            up: vec![
                Sequential::new(48, 16, device),
                Sequential::new(24, 8, device),
            ],
            head: Conv2dConfig::new([8, 1], [1, 1]).init(device),
        }
    }

    /// The model with the weights in `bytes`, such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec());
        Self::new(device).try_load_record(ModuleRecord::from_bytes(bytes)?)
    }

    /// From images `[batch, 1, height, width]` of any size to a logit for each pixel.
    pub fn forward(&self, mut x: Tensor<4>) -> Tensor<4> {
        assert_eq!(self.down.len(), 3, "length of down");
        let [batch, _, height, width] = x.dims();
        assert_eq!(x.dims(), [batch, 1, height, width], "shape of x");
        assert!(height > 0 && width > 0, "height or width is 0");
        let mut skips = Vec::new();
        for layer in &self.down[..self.down.len() - 1] {
            x = layer.forward(x);
            skips.push(x.clone());
            let options = MaxPoolOptions::new([2, 2]).with_padding_pairs([(0, 1), (0, 1)]);
            x = max_pool2d(x, options);
        }
        let mut x = self.down[self.down.len() - 1].forward(x);
        for layer in &self.up {
            let skip = skips.pop().unwrap();
            let [_, _, height, width] = skip.dims();
            let options = InterpolateOptions::new(InterpolateMode::Bilinear)
                .with_output_size([height, width])
                .with_align_corners(false);
            x = layer.forward(Tensor::cat(vec![interpolate(x, options), skip], 1));
        }
        self.head.forward(x)
    }
}
