//! The recorder that handles a file.

use burn::prelude::*;
use burn::record::*;

use crate::words::File;

/// Evaluates `$body` with `$recorder` bound to the recorder of `$file`.
macro_rules! with_recorder {
    ($file:expr, $recorder:ident => $body:expr; $($format:literal $precision:literal $type:ty),+) => {
        match ($file.format.as_str(), $file.precision.as_str()) {
            $(($format, $precision) => {
                let $recorder = <$type>::default();
                $body
            })+
            other => panic!("no recorder for {other:?}"),
        }
    };
}

/// Each recorder is compiled for each record type, so optimizers and later Burns get only a few.
macro_rules! with_common_recorder {
    ($file:expr, $recorder:ident => $body:expr) => {
        with_recorder!($file, $recorder => $body;
            "mpk" "full" NamedMpkFileRecorder<FullPrecisionSettings>,
            "mpk" "half" NamedMpkFileRecorder<HalfPrecisionSettings>,
            "bin" "full" BinFileRecorder<FullPrecisionSettings>,
            "json" "full" PrettyJsonFileRecorder<FullPrecisionSettings>
        )
    };
}

impl File {
    pub fn read<B: Backend, R: Record<B>>(&self) -> R {
        let (path, device) = (self.stem.clone().into(), Default::default());
        with_common_recorder!(self, recorder => Recorder::<B>::load(&recorder, path, &device))
            .unwrap()
    }

    pub fn write<B: Backend, R: Record<B>>(&self, record: R) {
        let path = self.stem.clone().into();
        with_common_recorder!(self, recorder => Recorder::<B>::record(&recorder, record, path))
            .unwrap()
    }
}
