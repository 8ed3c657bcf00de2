"""What a Rust program may do with a crate, in real Burn: bad inputs, other fields, decoding."""

import importlib.util
import re
import sys
from dataclasses import replace

import pytest

import burngen as bg
from burngen import Tensor, export
from tests.conftest import FIXTURES
from tests.export.burn_support import Batch, unformatted
from tests.export.shipped_models import CASES, Knobs, StreamConfig, stream_inputs

pytestmark = pytest.mark.interop

SHARED = {"swin": "forward", "kv_decoder": "forward", "actor_critic": ["forward", "act", "value"]}
START = """
    let device = Device::flex().autodiff();
    let model = NAME::new(&device).load_file("model.bpk");
"""
PASTS = (
    "vec![(Tensor::zeros([1, HEADS, 0, 4], &device), Tensor::zeros([1, HEADS, 0, 4], &device)); 3]"
)
# For each crate: a call that Python rejects, and the words with which the Rust must panic.
REJECTED = [
    (
        "stream",
        f"model.forward(Tensor::from_data([[1, -1]], &device), &{PASTS})",
        "tokens: the index -1",
    ),
    (
        "stream",
        f"model.forward(Tensor::from_data([[11]], &device), &{PASTS})",
        "tokens: the index 11",
    ),
    ("stream", f"model.forward(Tensor::zeros([1, 10], &device), &{PASTS})", "too many tokens"),
    ("stream", f"model.forward(Tensor::zeros([2, 1], &device), &{PASTS})", "shape of pasts.0"),
    ("stream", "model.forward(Tensor::zeros([1, 1], &device), &[])", "length of pasts"),
    (
        "knobs",
        "let mut m = model; m.best = 9; m.forward(Tensor::ones([1, 8], &device), 1.0)",
        "Narrow",
    ),
    (
        "committee",
        "let mut m = model; m.members.pop(); m.forward(Tensor::ones([1, 4], &device))",
        "length of members",
    ),
    ("cooling", "model.forward(Tensor::ones([1, 3], &device), 0.0)", "division by zero"),
    (
        "cooling",
        "let mut m = model; m.rate = 0.0; m.forward(Tensor::ones([1, 3], &device), 1.0)",
        "division by zero",
    ),
    (
        "cooling",
        "let mut m = model; m.steps = 0; m.forward(Tensor::ones([1, 3], &device), 1.0)",
        "division by zero",
    ),
    (
        "cooling",
        "let mut m = model; m.slack = 9; m.forward(Tensor::ones([1, 3], &device), 1.0)",
        "root of a negative",
    ),
    ("cooling", "model.forward(Tensor::ones([1, 3], &device), -1.0)", "root of a negative"),
    ("rings", "model.forward(Tensor::zeros([2, 5, 1], &device))", "shape of x"),
    ("speaker", "model.forward(Tensor::zeros([1, 33], &device))", "PositionalEncoding"),
]
GRADIENTS = """
    let grads = model.forward(Tensor::ones([2, 4], &device)).backward();
    assert!(model.student.weight.val().grad(&grads).is_some());
    assert!(model.teacher.weight.val().grad(&grads).is_none());
"""
KNOBS = """
    let mut model = model;
    (model.best, model.groups, model.limit) = (5, 4, 0.4);
    let found = model.forward(Tensor::from_data(INPUT, &device), 1.9).into_data();
    assert_close(found, TensorData::from(EXPECTED.map(|x: f32| x)));
"""
DECODES = """
    let mut cache = vec![speaker::AttentionCache::new(); 2];
    let mut tokens = Tensor::from_data([[3, 1, 4]], &device);
    for expected in EXPECTED {
        tokens = model.step(tokens, &mut cache).argmax(1);
        assert_eq!(tokens.clone().into_scalar::<i32>(), expected);
    }
"""
RESIZED = """
#[test]
fn another_config_takes_other_inputs() {
    let device = Device::flex();
    let model = stream::Stream::from_file("tests/other.bpk", &device).unwrap();
    let empty = || Tensor::zeros([2, 3, 0, 6], &device);
    let pasts = vec![(empty(), empty()); 5];
    let (found, presents) = model.forward(Tensor::from_data(INPUT, &device), &pasts);
    assert_eq!(presents.len(), 5);
    assert_close(found.into_data(), read("other", &[2, 5, 18], DType::F32));
}
"""


def users_tests(folder):
    """Rust for each crate's tests folder, with Python's numbers written in."""
    roots = {name: f"{name}::{name.title()}" for name in CASES}
    found = {name: [] for name in CASES}

    def add(name, body, panic=None, **values):
        head = "#[test]\n" + f'#[should_panic(expected = "{panic}")]\n' * bool(panic)
        body = START.replace("NAME", roots[name]) + body
        for word, value in values.items():
            body = body.replace(word, str(value))
        found[name].append(f"{head}fn users_{len(found[name])}() {{{body}}}\n")

    for name, call, words in REJECTED:
        add(name, f"{call};", words, HEADS=2)
    add("pupil", GRADIENTS)
    x = CASES["knobs"]().inputs["x"]
    expected = Knobs(best=5, groups=4, limit=0.4)(x, 1.9, 5)
    add(
        "knobs",
        KNOBS,
        INPUT=x.numpy().astype(str).astype(float).tolist(),
        EXPECTED=expected.numpy().astype(str).astype(float).tolist(),
    )
    model, said = CASES["speaker"]().model.valid(), [3, 1, 4]
    for _ in range(12):  # Past the capacity of the example's caches, and with none in Python.
        said.append(int(model(Tensor([said]))[0, -1].argmax()))
    add(
        "speaker",
        "let (model, device) = (model.valid(), Device::flex());" + DECODES,
        EXPECTED=said[3:],
    )
    config = replace(StreamConfig(), width=18, heads=3, depth=5)
    other, inputs = config.init(), stream_inputs(config, 0)
    other.save_file(folder / "stream/tests/other.bpk", config=config)
    other(**inputs)[0].numpy().tofile(folder / "stream/tests/samples/other.bin")
    found["stream"].append(RESIZED.replace("INPUT", str(inputs["tokens"].tolist())))
    return found


def shared_model(name):
    spec = importlib.util.spec_from_file_location(name, FIXTURES.parent / "models" / f"{name}.py")
    sys.modules[name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded.build()


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("shipped"))
    with bg.use_backend("numpy"):
        for name, build in CASES.items():
            build().export(batch / name)
        batch.added = users_tests(batch.folder)
        for name, tests in batch.added.items():
            (batch / name / "tests/users.rs").write_text("\n".join(tests))
        for name, method in SHARED.items() if FIXTURES.is_dir() else ():
            model, inputs, dynamic = shared_model(name)
            export.to_burn(model, batch / name, inputs, dynamic=dynamic, method=method)
    return batch.run()


@pytest.mark.parametrize("name", CASES)
def test_a_crate_acts_as_python_does(batch, name):
    batch.assert_passes(name, tests=3 + len(batch.added[name]))
    assert unformatted(batch / name) == ""


@pytest.mark.parametrize("name", SHARED)
def test_a_model_in_ordinary_style_has_one_form_of_each_method(fixtures, batch, name):
    batch.assert_passes(name, tests=3)
    source = (batch / name / "src/lib.rs").read_text()
    assert not re.search(r"#!\[allow|fn \w+_\d\(|struct \w+\d ", source)
    assert unformatted(batch / name) == ""
