//! `config NAME save PATH` writes a sample config. `config NAME load PATH` reads one, fails unless
//! it equals the sample, and prints it again. The Python twins are in `../../../configs.py`.

use std::collections::BTreeMap;

use burn::config::{Config, config_to_json};
use burn::nn::{DropoutConfig, LinearConfig};

use crate::words::Words;

#[derive(Config, Debug, PartialEq)]
pub enum Pooling {
    Mean,
    Max,
}

#[derive(Config, Debug, PartialEq)]
pub struct CosineConfig {
    steps: usize,
}

#[derive(Config, Debug, PartialEq)]
pub struct StepConfig {
    #[config(default = 0.5)]
    factor: f32,
}

#[derive(Config, Debug, PartialEq)]
pub enum Schedule {
    Constant,
    Cosine(CosineConfig),
    Step(StepConfig),
}

#[derive(Config, Debug, PartialEq)]
pub struct RunConfig {
    name: String,
    seed: u64,
    lr: f64,
    shuffle: bool,
    kernel: [usize; 2],
    range: (i32, f64),
    widths: Vec<usize>,
    labels: BTreeMap<u32, String>,
    pooling: Pooling,
    warmup: CosineConfig,
    schedules: Vec<Schedule>,
    clip: Option<f64>,
    decay: Option<StepConfig>,
    #[config(default = 4)]
    heads: usize,
}

fn sample() -> RunConfig {
    let schedules = vec![
        Schedule::Constant,
        Schedule::Cosine(CosineConfig::new(7)),
        Schedule::Step(StepConfig::new().with_factor(0.1)),
    ];
    RunConfig::new(
        "caf\u{e9} \"\\\n\u{1f525}".into(),
        u64::MAX,
        1e-7,
        true,
        [3, 5],
        (-1, 2.0),
        vec![8, 16],
        BTreeMap::from([(0, "cat".into()), (10, "dog".into())]),
        Pooling::Max,
        CosineConfig::new(100),
        schedules,
    )
    .with_decay(Some(StepConfig::new()))
}

fn perform<C: Config>(sample: C, mut words: Words) {
    if words.next() == "save" {
        return sample.save(words.next()).unwrap();
    }
    let loaded = C::load(words.next()).unwrap();
    assert_eq!(format!("{loaded:?}"), format!("{sample:?}"));
    println!("{}", config_to_json(&loaded));
}

pub fn config(mut words: Words) {
    match words.next().as_str() {
        "RunConfig" => perform(sample(), words),
        "LinearConfig" => perform(LinearConfig::new(3, 5), words),
        "DropoutConfig" => perform(DropoutConfig::new(0.1), words),
        other => panic!("unknown config {other}"),
    }
}
