//! Steps of each optimizer on `Mlp`, from and to a stored state.

use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::*;
use burn::prelude::*;

use crate::models::{Mlp, Model, wave};
use crate::words::Words;

fn optimizer(name: &str) -> ModuleOptimizer {
    let momentum = Some(MomentumConfig::new());
    match name {
        "adam" => AdamConfig::new().init(),
        "adamw" => AdamWConfig::new().with_weight_decay(0.1).init(),
        "sgd" => SgdConfig::new().init(),
        "momentum" => SgdConfig::new().with_momentum(momentum).init(),
        "rmsprop" => RmsPropConfig::new().init(),
        "centered" => RmsPropConfig::new()
            .with_centered(true)
            .with_momentum(0.0)
            .init(),
        "adagrad" => AdaGradConfig::new().with_lr_decay(0.1).init(),
        "muon" => MuonConfig::new()
            .with_weight_decay(Some(WeightDecayConfig::new(0.1)))
            .init(),
        other => panic!("unknown optimizer {other}"),
    }
}

/// `train OPTIMIZER` then any of `load FILE`, `save FILE`, `load-state FILE`, `save-state FILE`,
/// `step` and `run`.
pub fn train(mut words: Words) {
    let name = words.next();
    let mut optimizer = optimizer(&name);
    let mut model = Mlp::new(&Device::default()).train();
    while let Some(action) = words.action() {
        match action.as_str() {
            "load" => model = model.load_file(words.file().path()),
            "save" => model.clone().save_file(words.file().path()).unwrap(),
            "load-state" => optimizer = optimizer.load(words.file().path()).unwrap(),
            "save-state" => optimizer.save(words.file().path()).unwrap(),
            "step" => {
                let error = model.predict() - wave([4, 5]);
                let loss = (error.clone() * error).mean();
                let matrices = [model.hidden.weight.id, model.head.weight.id];
                let grads = match name.as_str() {
                    "muon" => GradientsParams::from_params(&mut loss.backward(), &model, &matrices),
                    _ => GradientsParams::from_grads(loss.backward(), &model),
                };
                model = optimizer.step(0.01, model, grads);
            }
            "run" => println!("{}", model.valid().outputs()),
            other => panic!("unknown action {other}"),
        }
    }
}
