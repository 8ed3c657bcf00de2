// Added to an exported crate's tests: trains it as tests/interop/test_exports.py does in Python.

#[test]
fn trains() {
    use burn::optim::{AdamConfig, GradientsParams};

    let device = Device::flex().autodiff();
    let mut model = MODEL::new(&device).load_file("model.bpk");
    let mut adam = AdamConfig::new().init();
    let mut losses = Vec::new();
    for _ in 0..6 {
        let loss = (model.forward(Tensor::from_data(INPUT, &device)) - 1.0).square().mean();
        losses.push(loss.clone().into_scalar::<f32>());
        let grads = GradientsParams::from_grads(loss.backward(), &model);
        model = adam.step(0.02, model, grads);
    }
    // `valid` takes in the last update of the running statistics.
    model.valid().save_file("trained.bpk").unwrap();
    std::fs::write("tests/losses.json", format!("{losses:?}")).unwrap();
}
