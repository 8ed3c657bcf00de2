//! `ResNet18` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;
use burn::tensor::activation::relu;
use burn::tensor::module::max_pool2d;
use burn::tensor::ops::MaxPoolOptions;

/// burngen's `nn.Sequential`.
#[derive(Module, Debug)]
pub struct Downsample {
    pub layers: (Conv2d, BatchNorm),
}

impl Downsample {
    fn new(channels_in: usize, device: &Device) -> Self {
        Self {
            layers: (
                Conv2dConfig::new([channels_in, 2 * channels_in], [1, 1])
                    .with_stride([2, 2])
                    .with_bias(false)
                    .init(device),
                BatchNormConfig::new(2 * channels_in).init(device),
            ),
        }
    }

    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let x = self.layers.0.forward(x);
        self.layers.1.forward(x)
    }
}

#[derive(Module, Debug)]
pub struct Block {
    pub conv1: Conv2d,
    pub bn1: BatchNorm,
    pub conv2: Conv2d,
    pub bn2: BatchNorm,
    pub downsample: Option<Downsample>,
}

impl Block {
    fn new(
        d_in: usize,
        d_out: usize,
        stride: usize,
        downsample: Option<Downsample>,
        device: &Device,
    ) -> Self {
        Self {
            conv1: Conv2dConfig::new([d_in, d_out], [3, 3])
                .with_stride([stride, stride])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .with_bias(false)
                .init(device),
            bn1: BatchNormConfig::new(d_out).init(device),
            conv2: Conv2dConfig::new([d_out, d_out], [3, 3])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .with_bias(false)
                .init(device),
            bn2: BatchNormConfig::new(d_out).init(device),
            downsample,
        }
    }

    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = relu(self.bn1.forward(self.conv1.forward(x.clone())));
        let y = self.bn2.forward(self.conv2.forward(y));
        let downsample = match &self.downsample {
            Some(downsample) => downsample.forward(x),
            None => x,
        };
        relu(y + downsample)
    }
}

/// burngen's `nn.Sequential`.
#[derive(Module, Debug)]
pub struct Layer {
    pub layers: Vec<Block>,
}

impl Layer {
    fn new(
        d_in: usize,
        d_out: usize,
        stride: usize,
        downsample: Option<Downsample>,
        device: &Device,
    ) -> Self {
        Self {
            layers: vec![
                Block::new(d_in, d_out, stride, downsample, device),
                Block::new(d_out, d_out, 1, None, device),
            ],
        }
    }

    pub fn forward(&self, mut x: Tensor<4>) -> Tensor<4> {
        for layer in &self.layers {
            x = layer.forward(x);
        }
        x
    }
}

#[derive(Module, Debug)]
pub struct ResNet18 {
    pub conv1: Conv2d,
    pub bn1: BatchNorm,
    pub layer1: Layer,
    pub layer2: Layer,
    pub layer3: Layer,
    pub layer4: Layer,
    pub fc: Linear,
}

impl ResNet18 {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            conv1: Conv2dConfig::new([3, 64], [7, 7])
                .with_stride([2, 2])
                .with_padding(PaddingConfig2d::Explicit(3, 3, 3, 3))
                .with_bias(false)
                .init(device),
            bn1: BatchNormConfig::new(64).init(device),
            layer1: Layer::new(64, 64, 1, None, device),
            layer2: Layer::new(64, 128, 2, Some(Downsample::new(64, device)), device),
            layer3: Layer::new(128, 256, 2, Some(Downsample::new(128, device)), device),
            layer4: Layer::new(256, 512, 2, Some(Downsample::new(256, device)), device),
            fc: LinearConfig::new(512, 1000).init(device),
        }
    }

    /// The model with the weights in `bytes`, such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec());
        Self::new(device).try_load_record(ModuleRecord::from_bytes(bytes)?)
    }

    pub fn forward(&self, x: Tensor<4>) -> Tensor<2> {
        let [batch, _, height, width] = x.dims();
        assert_eq!(x.dims(), [batch, 3, height, width], "shape of x");
        assert!(height > 0 && width > 0, "height or width is 0");
        let x = relu(self.bn1.forward(self.conv1.forward(x)));
        let options = MaxPoolOptions::new([3, 3])
            .with_stride([2, 2])
            .with_padding([1, 1]);
        let x = max_pool2d(x, options);
        let x = self.layer2.forward(self.layer1.forward(x));
        let x = self.layer4.forward(self.layer3.forward(x));
        let x = x.mean_dims(&[2, 3]).squeeze_dims::<2>(&[2, 3]);
        self.fc.forward(x)
    }
}
