//! `Mlp` for Burn, written by burngen from the Python class. Its weights are in `model.bpk`.

use burn::module::Param;
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::prelude::*;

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

    pub fn forward(&self, mut x: Tensor<2>) -> Tensor<2> {
        for layer in &self.layers {
            x = layer.forward(x).tanh();
        }
        match &self.scale {
            Some(scale) => x * scale.val().unsqueeze(),
            None => x,
        }
    }
}
