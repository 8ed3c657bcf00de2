//! Burn 0.22, with the command line of `../src/main.rs`. Its files are `.bpk` and `.safetensors`.
//!
//! It has two more actions: `quantize-as SCHEME`, where the scheme is JSON, and `dequantize`.

mod configs;
mod later_models {
    include!(concat!(env!("OUT_DIR"), "/later_models.rs"));
}
mod losses;
mod models {
    include!(concat!(env!("OUT_DIR"), "/models.rs"));
}
mod quantized;
mod training;
#[path = "../../src/words.rs"]
mod words;

use std::fs;

use burn::module::{ModuleMapper, Param, Quantizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::quantization::{Calibration, QuantScheme, QuantValue};
use burn_store::{ModuleSnapshot, SafetensorsStore};

use models::*;
use quantized::{Dequantize, QuantizeAs, Wide};
use words::{File, Words};

impl File {
    fn path(&self) -> String {
        assert_eq!(self.precision, "full", "Burn 0.22 has no precisions");
        format!("{}.{}", self.stem, self.format)
    }
}

type Of<const D: usize, K = Float> = Param<Tensor<D, K>>;

/// Moves every tensor off its initial value, so that no two fields can be swapped unseen.
struct Vary;

impl ModuleMapper for Vary {
    fn map_float<const D: usize>(&mut self, param: Of<D>) -> Of<D> {
        param.map(|x| x.random_like(Distribution::Uniform(-0.3, 0.3)) + x)
    }

    fn map_int<const D: usize>(&mut self, param: Of<D, Int>) -> Of<D, Int> {
        param.map(|x| (wave(x.dims()) * 30_000.0).int())
    }

    fn map_bool<const D: usize>(&mut self, param: Of<D, Bool>) -> Of<D, Bool> {
        param.map(|x| wave(x.dims()).greater_elem(-0.25))
    }
}

fn load<M: Module>(mut model: M, file: &File) -> M {
    if file.format != "safetensors" {
        return model.load_file(file.path());
    }
    let mut store = SafetensorsStore::from_bytes(Some(fs::read(file.path()).unwrap()));
    let unused = model.load_from(&mut store).unwrap().unused;
    assert!(unused.is_empty(), "unused tensors: {unused:?}");
    model
}

fn save<M: Module>(model: &M, file: &File) {
    if file.format == "safetensors" {
        let mut store = SafetensorsStore::from_bytes(None);
        model.save_into(&mut store).unwrap();
        fs::write(file.path(), store.get_bytes().unwrap()).unwrap();
    } else {
        model.clone().save_file(file.path()).unwrap();
    }
}

fn perform<M: Model>(mut words: Words) {
    let mut model = M::new(&Device::default());
    while let Some(action) = words.action() {
        match action.as_str() {
            "vary" => model = model.map(&mut Vary),
            "quantize" => {
                let scheme = QuantScheme::default().with_value(QuantValue::Q8S);
                model = model.quantize_weights(&mut Quantizer::new(Calibration::MinMax, scheme));
            }
            "quantize-as" => {
                let scheme = serde_json::from_str(&words.next()).unwrap();
                model = model.map(&mut QuantizeAs(scheme));
            }
            "dequantize" => model = model.map(&mut Dequantize),
            "load" => model = load(model, &words.file()),
            "save" => save(&model, &words.file()),
            "run" => println!("{}", model.outputs()),
            other => panic!("unknown action {other}"),
        }
    }
}

fn main() {
    Device::default().seed(0);
    let mut words = Words::given();
    match words.next().as_str() {
        "Mlp" => perform::<Mlp>(words),
        "ConvNet" => perform::<ConvNet>(words),
        "Transformer" => perform::<Transformer>(words),
        "Recurrent" => perform::<Recurrent>(words),
        "Containers" => perform::<Containers>(words),
        "Zoo" => perform::<Zoo>(words),
        "Later" => perform::<later_models::Later>(words),
        "Wide" => perform::<Wide>(words),
        "losses" => losses::losses(),
        "config" => configs::config(words),
        "train" => training::train(words),
        other => panic!("unknown model {other}"),
    }
}
