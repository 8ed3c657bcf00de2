//! Steps of each optimizer on `Mlp`, from and to a stored state.

use burn::backend::Autodiff;
use burn::module::AutodiffModule;
use burn::optim::momentum::MomentumConfig;
use burn::optim::*;

use crate::Cpu;
use crate::models::{Mlp, Model, wave};
use crate::words::{File, Words};

type Training = Autodiff<Cpu>;

/// `train OPTIMIZER` then any of `load FILE`, `save FILE`, `load-state FILE`, `save-state FILE`,
/// `step` and `run`.
pub fn train(mut words: Words) {
    let momentum = Some(MomentumConfig::new());
    match words.next().as_str() {
        "adam" => perform(AdamConfig::new().init(), words),
        "adamw" => perform(AdamWConfig::new().with_weight_decay(0.1).init(), words),
        "sgd" => perform(SgdConfig::new().init(), words),
        "momentum" => perform(SgdConfig::new().with_momentum(momentum).init(), words),
        "rmsprop" => perform(RmsPropConfig::new().init(), words),
        "centered" => perform(
            RmsPropConfig::new()
                .with_centered(true)
                .with_momentum(0.0)
                .init(),
            words,
        ),
        "adagrad" => perform(AdaGradConfig::new().with_lr_decay(0.1).init(), words),
        other => panic!("unknown optimizer {other}"),
    }
}

fn perform(mut optimizer: impl Optimizer<Mlp<Training>, Training>, mut words: Words) {
    use burn::module::Module;

    let mut model = Mlp::<Training>::new(&Default::default());
    while let Some(action) = words.action() {
        match action.as_str() {
            "load" => model = model.load_record(words.file().read::<Training, _>()),
            "save" => File::write::<Training, _>(&words.file(), model.clone().into_record()),
            "load-state" => optimizer = optimizer.load_record(words.file().read::<Training, _>()),
            "save-state" => words.file().write::<Training, _>(optimizer.to_record()),
            "step" => {
                let error = model.predict() - wave([4, 5]);
                let loss = (error.clone() * error).mean();
                let grads = GradientsParams::from_grads(loss.backward(), &model);
                model = optimizer.step(0.01, model, grads);
            }
            "run" => println!("{}", model.valid().outputs()),
            other => panic!("unknown action {other}"),
        }
    }
}
