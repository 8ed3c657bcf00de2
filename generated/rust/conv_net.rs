//! `ConvNet` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{
    BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig, PaddingConfig2d,
};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;
use burn::tensor::activation::relu;

#[derive(Module, Debug)]
pub struct Block {
    pub conv: Conv2d,
    pub norm: BatchNorm,
}

impl Block {
    fn new(channels_in: usize, channels_out: usize, stride: usize, device: &Device) -> Self {
        Self {
            conv: Conv2dConfig::new([channels_in, channels_out], [3, 3])
                .with_stride([stride, stride])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .with_bias(false)
                .init(device),
            norm: BatchNormConfig::new(channels_out).init(device),
        }
    }

    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        relu(self.norm.forward(self.conv.forward(x)))
    }
}

#[derive(Module, Debug)]
pub struct ConvNet {
    pub blocks: Vec<Block>,
    pub dropout: Dropout,
    pub head: Linear,
}

impl ConvNet {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            blocks: vec![Block::new(1, 16, 1, device), Block::new(16, 32, 2, device)],
            dropout: DropoutConfig::new(0.2).init(),
            head: LinearConfig::new(512, 10).init(device),
        }
    }

    /// The model with the weights in `bytes`, such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec());
        Self::new(device).try_load_record(ModuleRecord::from_bytes(bytes)?)
    }

    pub fn forward(&self, mut x: Tensor<4>) -> Tensor<2> {
        let [batch, _, _, _] = x.dims();
        assert_eq!(x.dims(), [batch, 1, 8, 8], "shape of x");
        for block in &self.blocks {
            x = block.forward(x);
        }
        let x = self.dropout.forward(x.flatten::<2>(1, 3));
        self.head.forward(x)
    }
}
