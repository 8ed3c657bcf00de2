//! Real Burn, driven by `tests/interop/burn.py`.
//!
//! `judge MODEL ACTION...` builds a model and performs the actions in order: `vary`, `quantize`,
//! `load FILE`, `save FILE` and `run`, which prints the model's outputs as one line of JSON.
//! A FILE is three words: format, precision, and the path without its extension.

#[macro_use]
mod files;
#[cfg(feature = "v21")]
mod later_models;
mod models;
mod training;
#[cfg_attr(feature = "v18", path = "v18.rs")]
#[cfg_attr(not(feature = "v18"), path = "since_v19.rs")]
mod version;
mod words;

use burn::module::Quantizer;
use burn::prelude::*;
use burn::tensor::{Distribution, quantization::Calibration};

use models::*;
use words::Words;

type Cpu = burn::backend::NdArray;

/// Moves every tensor off its initial value, so that no two fields can be swapped unseen.
struct Vary;

impl Vary {
    fn float<const D: usize>(tensor: Tensor<Cpu, D>) -> Tensor<Cpu, D> {
        tensor.random_like(Distribution::Uniform(-0.3, 0.3)) + tensor
    }

    fn int<const D: usize>(tensor: Tensor<Cpu, D, Int>) -> Tensor<Cpu, D, Int> {
        let shape = tensor.dims();
        (wave(shape) * 30_000.0).int()
    }

    fn bool<const D: usize>(tensor: Tensor<Cpu, D, Bool>) -> Tensor<Cpu, D, Bool> {
        wave(tensor.dims()).greater_elem(-0.25)
    }
}

fn perform<M: Model<Cpu>>(mut words: Words) {
    let mut model = M::new(&Default::default());
    while let Some(action) = words.action() {
        match action.as_str() {
            "vary" => model = model.map(&mut Vary),
            "quantize" => {
                let (calibration, scheme) = (Calibration::MinMax, version::int8());
                model = model.quantize_weights(&mut Quantizer {
                    calibration,
                    scheme,
                });
            }
            "load" => model = version::load(model, &words.file()),
            "save" => version::save(&model, &words.file()),
            "run" => println!("{}", model.outputs()),
            other => panic!("unknown action {other}"),
        }
    }
}

fn main() {
    version::seed();
    let mut words = Words::given();
    match words.next().as_str() {
        "Mlp" => perform::<Mlp<Cpu>>(words),
        "ConvNet" => perform::<ConvNet<Cpu>>(words),
        "Transformer" => perform::<Transformer<Cpu>>(words),
        "Recurrent" => perform::<Recurrent<Cpu>>(words),
        "Containers" => perform::<Containers<Cpu>>(words),
        "Zoo" => perform::<Zoo<Cpu>>(words),
        #[cfg(feature = "v21")]
        "Later" => perform::<later_models::Later<Cpu>>(words),
        "train" => training::train(words),
        other => panic!("unknown model {other}"),
    }
}
