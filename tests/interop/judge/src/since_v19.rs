//! What is particular to Burn 0.19 to 0.21: the Burnpack and safetensors stores.

use burn::module::{ModuleMapper, Param};
use burn::prelude::*;
use burn::tensor::quantization::{QuantScheme, QuantStore, QuantValue};
use burn_store::{BurnpackStore, ModuleSnapshot, SafetensorsStore};

use crate::{Cpu, Vary, words::File};

pub type BatchNorm2d<B> = nn::BatchNorm<B>;

pub fn seed() {
    Cpu::seed(&Default::default(), 0);
}

pub fn int8() -> QuantScheme {
    QuantScheme::default()
        .with_value(QuantValue::Q8S)
        .with_store(QuantStore::Native)
}

pub fn load<M: Module<Cpu>>(mut model: M, file: &File) -> M {
    let path = format!("{}.{}", file.stem, file.format);
    let result = match file.format.as_str() {
        "bpk" => model
            .load_from(&mut BurnpackStore::from_file(path))
            .unwrap(),
        "safetensors" => model
            .load_from(&mut SafetensorsStore::from_file(path))
            .unwrap(),
        _ => return model.load_record(file.read::<Cpu, _>()),
    };
    assert!(
        result.unused.is_empty(),
        "unused tensors: {:?}",
        result.unused
    );
    model
}

pub fn save<M: Module<Cpu>>(model: &M, file: &File) {
    let path = format!("{}.{}", file.stem, file.format);
    match file.format.as_str() {
        "bpk" => model
            .save_into(&mut BurnpackStore::from_file(path))
            .unwrap(),
        "safetensors" => model
            .save_into(&mut SafetensorsStore::from_file(path))
            .unwrap(),
        _ => file.write::<Cpu, _>(model.clone().into_record()),
    }
}

type Of<const D: usize, K> = Param<Tensor<Cpu, D, K>>;

impl ModuleMapper<Cpu> for Vary {
    fn map_float<const D: usize>(&mut self, param: Of<D, Float>) -> Of<D, Float> {
        param.map(Self::float)
    }

    fn map_int<const D: usize>(&mut self, param: Of<D, Int>) -> Of<D, Int> {
        param.map(Self::int)
    }

    fn map_bool<const D: usize>(&mut self, param: Of<D, Bool>) -> Of<D, Bool> {
        param.map(Self::bool)
    }
}
