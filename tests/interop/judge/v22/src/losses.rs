//! `losses` prints Burn's losses and Noam's rates for the inputs of `test_later_layers.py`.

use burn::lr_scheduler::noam::NoamLrSchedulerConfig;
use burn::nn::loss::*;
use burn::prelude::*;
use burn::tensor::activation::{log_softmax, softmax};
use serde_json::json;

use crate::models::{report, wave};

pub fn losses() {
    let device = Device::default();
    let (x, y) = (|| wave([4, 5]) * 2.0, || wave([5, 4]).transpose());
    let ctc = CTCLossConfig::new().init().forward_with_reduction(
        log_softmax(wave([6, 2, 4]), 2),
        Tensor::from_data([[1, 1, 2], [3, 2, 1]], &device),
        Tensor::from_data([6, 4], &device),
        Tensor::from_data([3, 2], &device),
        Reduction::Mean,
    );
    let kl = KLDivLossConfig::new().init();
    let noam = NoamLrSchedulerConfig::new(2.0).with_warmup_steps(3);
    let mut noam = noam.with_model_size(16).init().unwrap();
    let rates: Vec<f64> = (0..6).map(|_| noam.step().base()).collect();
    let outputs = json!({
        "l1": report(LpLossConfig::l1().forward(x(), y(), Reduction::Mean)),
        "smooth_l1": report(SmoothL1LossConfig::new().with_beta(0.5).init().forward(x(), y())),
        "kl": report(kl.forward(log_softmax(x(), 1), softmax(y(), 1), Reduction::BatchMean)),
        "ctc": report(ctc),
        "noam": {"shape": [6], "values": rates},
    });
    println!("{outputs}");
}
