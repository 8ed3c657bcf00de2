//! `Mlp` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use burn::module::Param;
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Bytes;

#[derive(Module, Debug)]
pub struct Mlp {
    pub layers: Vec<Linear>,
    pub scale: Option<Param<Tensor<1>>>,
}

impl Mlp {
    /// Builds the layers. `load_file` then gives them their weights.
    pub fn new(device: &Device) -> Self {
        Self {
            layers: vec![
                LinearConfig::new(4, 8).init(device),
                LinearConfig::new(8, 3).init(device),
            ],
            scale: Some(Initializer::Zeros.init([3], device)),
        }
    }

    /// The model with the weights in `bytes`, such as those of `include_bytes!("model.bpk")`.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, RecordError> {
        let bytes = Bytes::from_bytes_vec(bytes.to_vec());
        Self::new(device).try_load_record(ModuleRecord::from_bytes(bytes)?)
    }

    pub fn forward(&self, mut x: Tensor<2>) -> Tensor<2> {
        let [batch, _] = x.dims();
        assert_eq!(x.dims(), [batch, 4], "shape of x");
        for layer in &self.layers {
            x = layer.forward(x).tanh();
        }
        match &self.scale {
            Some(scale) => x * scale.val().unsqueeze(),
            None => x,
        }
    }
}
