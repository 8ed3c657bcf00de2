//! What is particular to Burn 0.18: every recorder at every precision.

use burn::module::{ModuleMapper, ParamId};
use burn::prelude::*;
use burn::record::*;
use burn::tensor::quantization::QuantScheme;

use crate::{Cpu, Vary, words::File};

pub type BatchNorm2d<B> = nn::BatchNorm<B, 2>;

pub fn seed() {
    Cpu::seed(0);
}

pub fn int8() -> QuantScheme {
    QuantScheme::default()
}

macro_rules! with_any_recorder {
    ($file:expr, $recorder:ident => $body:expr) => {
        with_any_recorder!($file, $recorder => $body;
            "mpk" NamedMpkFileRecorder, "mpk.gz" NamedMpkGzFileRecorder,
            "bin" BinFileRecorder, "bin.gz" BinGzFileRecorder,
            "json" PrettyJsonFileRecorder, "json.gz" JsonGzFileRecorder
        )
    };
    ($file:expr, $recorder:ident => $body:expr; $($format:literal $type:ident),+) => {
        with_recorder!($file, $recorder => $body; $(
            $format "full" $type<FullPrecisionSettings>,
            $format "half" $type<HalfPrecisionSettings>,
            $format "double" $type<DoublePrecisionSettings>
        ),+)
    };
}

pub fn load<M: Module<Cpu>>(model: M, file: &File) -> M {
    let device = Default::default();
    with_any_recorder!(file, recorder => model.load_file(&file.stem, &recorder, &device)).unwrap()
}

pub fn save<M: Module<Cpu>>(model: &M, file: &File) {
    with_any_recorder!(file, recorder => model.clone().save_file(&file.stem, &recorder)).unwrap()
}

impl ModuleMapper<Cpu> for Vary {
    fn map_float<const D: usize>(&mut self, _: ParamId, tensor: Tensor<Cpu, D>) -> Tensor<Cpu, D> {
        Self::float(tensor)
    }

    fn map_int<const D: usize>(
        &mut self,
        _: ParamId,
        tensor: Tensor<Cpu, D, Int>,
    ) -> Tensor<Cpu, D, Int> {
        Self::int(tensor)
    }

    fn map_bool<const D: usize>(
        &mut self,
        _: ParamId,
        tensor: Tensor<Cpu, D, Bool>,
    ) -> Tensor<Cpu, D, Bool> {
        Self::bool(tensor)
    }
}
