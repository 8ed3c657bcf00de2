"""What `to_burn` writes and refuses. tests/interop/test_exports.py runs it in real Burn."""

import re
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.core.schema import schema_of
from burngen.errors import ArgumentError, BurngenWarning
from burngen.export.burn.layers import LAYERS
from burngen.export.burn.operations import RULES
from burngen.export.graph import CORE
from burngen.nn import functional as F
from burngen.record.opening import open_record
from tests.codegen.project import ROOT
from tests.export import reviewed_rust
from tests.export.burn_models import CASES, Case, Stack, Unit, floats, load_as_readme_says
from tests.export.programs import single
from tests.test_docs import script

pytestmark = pytest.mark.usefixtures("on_numpy")


@pytest.fixture
def on_numpy():
    with bg.use_backend("numpy"):
        yield


@pytest.fixture
def rust(tmp_path):
    """The source for a case, with each run of white space as one space."""

    def source(case):
        folder = (CASES[case]() if isinstance(case, str) else case).export(tmp_path / "net")
        return " ".join((folder / "src/lib.rs").read_text(encoding="utf-8").split())

    return source


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored(folder):
    with open_record(folder / "model.bpk") as file:
        return {name: (one.read().copy(), one.id) for name, one in file.tensors.items()}


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("mlp", "conv_net") else pytest.param(name, marks=pytest.mark.slow)
        for name in reviewed_rust.EXAMPLES
    ],
)
def test_the_reviewed_rust_is_current(name):
    reviewed = (reviewed_rust.FOLDER / f"{name}.rs").read_bytes()
    assert reviewed_rust.source(name) == reviewed, "run `make generate`, and review the change"
    assert not re.search(
        rb"#!\[allow|fn \w+_\d\(|struct \w*[a-z]\d ",
        reviewed.replace(b"Gpt2", b"").replace(b"Net18", b""),
    )


def test_every_core_operation_has_a_rule():
    assert set(CORE) - set(RULES) == set()


@pytest.mark.parametrize("cls", LAYERS, ids=lambda cls: cls.__name__)
def test_an_entry_accounts_for_every_field_of_its_layer(cls):
    """A field that the entry overlooks gives wrong Rust, so list a new one once it is handled."""
    lines = Path(__file__).with_name("burn_fields.txt").read_text(encoding="utf-8").splitlines()
    handled = dict(line.split(":") for line in lines)[cls.__name__]
    assert set(schema_of(cls).by_name) == set(handled.split())


def test_options_and_flags_become_branches(rust):
    # The model has a norm, a gate and no residual, so each other arm comes from another capture.
    source = rust("always_present")
    assert "match &self.norm { Some(norm) => relu(norm.forward(y)), None => y, }" in source
    assert "match &self.gate { Some(gate) => y * sigmoid(gate.val()).unsqueeze()," in source
    assert "if self.residual { x + y } else { y }" in source
    assert "* self.gain" in source
    assert "unwrap" not in source


def test_a_child_that_is_always_none_cannot_be_set(rust):
    source = rust("never_present")
    assert "nothing here uses it. norm: Option<LayerNorm>," in source
    assert "pub norm" not in source


def test_loops_stay_loops(rust):
    source = rust("loops")
    assert "for linear in &self.linears[1..] { x = linear.forward(x).tanh(); }" in source
    assert (
        "for row in &self.grid { for cell in row { x = cell.forward(x); } x = gelu(x); }" in source
    )
    assert "for _ in 0..3 { x = self.step.forward(x) + total.clone(); }" in source
    assert "for (linear, norm) in self.linears.iter().zip(&self.norms) {" in source


@pytest.mark.parametrize(
    "code",
    [
        "let mut skips = Vec::new(); for layer in &self.down { x = layer.forward(x); "
        "skips.push(x.clone()); x = x.tanh(); }",
        "for layer in &self.up { let skip = skips.pop().unwrap(); x = layer.forward(x) + skip; }",
        "for (number, expert) in self.experts.iter().enumerate() {",
        "equal_scalar(number as i64)",
        "for expert in &self.experts { parts.push(expert.forward(total.clone())); } "
        "Tensor::cat(parts, 2)",
        "let mut states = vec![state.clone()]; for t in 0..3 {",
        "in &self.down[..self.down.len() - 1] { x = item.forward(x); x = relu(x); } "
        "self.down[self.down.len() - 1].forward(x)",
    ],
)
def test_loops_that_count_or_fill_a_list_stay_loops(rust, code):
    assert code in rust("lists")


def test_a_local_encoder_keeps_its_loop_and_uses_burns_attention(rust):
    source = rust("adapted")
    assert "for layer in &self.layers { x = layer.forward(x); }" in source
    assert "attention(" in source
    assert "softmax" not in source


def test_modules_that_differ_in_a_setting_share_one_method(rust):
    source = rust("settings")
    assert "reshape([b, t, self.heads, c / self.heads])" in source
    assert "fn new(heads: usize, device: &Device)" in source
    assert "pub heads: usize" in source
    assert "forward_2" not in source


@bg.module
class Repeated(bg.Module):
    times: int
    power: int
    doubled: bool

    def forward(self, x):
        for _ in range(self.times):
            x = x.sin()
        x = x + 2**self.power
        return x * 2 if self.doubled else x


def test_a_field_counts_the_rounds(rust):
    source = rust(Case(Stack([Repeated(times, 1, True) for times in (1, 2, 3)]), floats(2, 4)))
    assert "for _ in 0..self.times { x = x.sin(); }" in source
    assert "forward_2" not in source


def test_a_flag_does_not_get_credit_for_another_difference(rust):
    source = rust(Case(Stack([Repeated(2, 2, True), Repeated(2, 3, False)]), floats(2, 4)))
    assert "x + usize::pow(2, self.power as u32) as f64; if self.doubled { x * 2.0 }" in source
    assert "pub power: usize" in source


def test_a_class_may_have_its_own_call(rust, tmp_path):
    source = rust("called")
    assert "} pub fn forward(&self, x: Tensor<3>) -> Tensor<3> { let hidden = linear(" in source
    assert re.search(r"pub fn call\(&self, x: Tensor<3>\) [^}]* self.forward\(x\) \* 3.0 }", source)
    assert "is_some" not in source
    case = CASES["called"]()
    recorded = np.fromfile(tmp_path / "net/tests/samples/0/output.bin", "float32")
    np.testing.assert_allclose(recorded, case.model(**case.inputs).flatten(), rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("F.normalize(x)", "safe_sqrt(x.square().sum_dim(2)).clamp_min(1e-12)"),
        ("x.std(-1, keepdims=True)", "safe_sqrt(x.var_bias(2))"),
        ("xp.roll(x, -1, axis=1)", "x.roll_dim(-1, 1)"),
        ("x.pad(((0, 0), (0, 0), (1, 2)), mode='reflect')", "x.pad([(1, 2)], PadMode::Reflect)"),
        ("x.pad([(0, 0), (0, -x.shape[1] % 4), (0, 0)])", "length.div_ceil(4) * 4 - length"),
        ("x[:, x.shape[1] - 1]", "x.select_dim::<2>(1, length - 1)"),
    ],
)
def test_burns_own_operation_is_used(rust, line, code, tmp_path):
    program = single(line)
    assert code in rust(Case(program.model(tmp_path), program.inputs(), program.dynamic))


def test_named_results_are_a_struct(rust):
    fields = "pub out: Tensor<3>, pub state: LstmState<2>, pub x: Tensor<3>,"
    assert f"pub struct StatefulOutput {{ {fields} }}" in rust("records")


def test_a_tie_is_stored_once(rust, tmp_path):
    source = rust("tied")
    assert "pub fn table(&self) -> &Param<Tensor<2>> { &self.embed.weight }" in source
    assert "self.second.forward(x, self.first.weight.val())" in source
    shapes = {name: array.shape for name, (array, _) in stored(tmp_path / "net").items()}
    assert shapes == {
        "embed.weight": (11, 4),
        "first.weight": (4, 4),
        "frozen.weight": (4, 4),
        **dict.fromkeys(["first.bias", "second.bias", "frozen.bias", "offset"], (4,)),
        "head.bias": (11,),
        "scale": (1,),
    }


def test_layers_that_share_a_child_keep_one_struct_and_their_loop(rust):
    source = rust("pooled")
    assert "let rotary = self.units[0].rotary.as_ref().unwrap();" in source
    assert "for unit in &self.units { h = unit.forward(h, rotary, gain.clone(), norm)" in source
    assert "Turned2" not in source


@pytest.mark.parametrize("factor", [1, 2])
def test_burn_builds_only_an_unscaled_rotary_table(rust, factor):
    rotary = nn.RotaryEncoding(8, 4, scale_frequencies=lambda f: f / factor)
    source = rust(Case(nn.Sequential(nn.Linear(4, 4), rotary), {"x": floats(2, 3, 4)}))
    assert ("RotaryEncodingConfig::new(8, 4)" in source) == (factor == 1)
    assert ("pub freq_complex: Param<Tensor<3>>" in source) == (factor == 2)


def test_a_clone_is_not_taken_for_a_tie(tmp_path):
    layer = nn.Linear(4, 4)
    weights = stored(export.to_burn(nn.Sequential(layer, layer.clone()), tmp_path))
    assert weights["layers.0.weight"][1] == layer.weight.id != weights["layers.1.weight"][1]


@pytest.mark.parametrize(
    "name", ["tied", "names", "chains", "shared", "pooled", "options", "adapted"]
)
def test_the_weights_come_back_as_the_crates_readme_says(name, tmp_path):
    case = CASES[name]()
    blank = case.model.map(lambda x: x * 0)
    loaded = load_as_readme_says(blank, case.export(tmp_path), "model.bpk")
    for path, value in case.model.state_dict().items():
        np.testing.assert_array_equal(loaded.state_dict()[path], value, path)


def test_the_users_text_stays_text(rust):
    source = rust("names")
    assert r'label: "a \"b\"\u{a}\\ \u{202e}{}".into()' in source
    assert '/// ````text /// ``` /// panic!("a doc test")' in source
    assert "\u202e" not in source


def test_a_class_with_no_source_keeps_its_names(rust):
    names = {"bg": bg, "nn": nn, "__name__": __name__}
    forward = "def forward(self, x):\n  y = self.a(x)\n  return y + y"
    exec(f"@bg.module\nclass Net(bg.Module):\n a: nn.Linear\n {forward}", names)
    source = rust(Case(names["Net"](nn.Linear(4, 4)), floats(2, 4)))
    assert "let y = self.a.forward(x); y.clone() + y }" in source


@pytest.mark.parametrize(
    ("folder", "package"),
    [
        ("my-net", "my-net"),
        ("My Net.v2", "my-net-v2"),
        ("3d", "model-3d"),
        ("burn", "model-burn"),
        ("match", "model-match"),
        ("模型", "model"),
    ],
)
def test_the_crate_is_named_after_its_folder(folder, package, tmp_path):
    path = export.to_burn(nn.Sequential(nn.Linear(2, 2)), tmp_path / "crates" / folder)
    assert path == tmp_path / "crates" / folder
    assert f'name = "{package}"' in (path / "Cargo.toml").read_text()


def test_an_export_changes_nothing_and_gives_the_same_bytes_again(backend, tmp_path):
    model = Stack([Unit(nn.Linear(4, 4), nn.LayerNorm(4))])
    case = Case(model, floats(2, 4))
    first = contents(case.export(tmp_path))
    assert contents(case.export(tmp_path)) == first
    assert model.training
    assert model.units[0].norm is not None
    assert model.devices() == [backend]


def test_an_export_without_inputs_replaces_one_with_them(tmp_path):
    case = CASES["constants"]()
    case.export(tmp_path)
    (tmp_path / "src/main.rs").write_text("fn main() {}")
    export.to_burn(case.model, tmp_path)
    assert "fn forward" not in (tmp_path / "src/lib.rs").read_text()
    assert not list(tmp_path.rglob("*.bin"))
    assert (tmp_path / "src/main.rs").read_text() == "fn main() {}"


@pytest.mark.parametrize("name", ["src/lib.rs", "Cargo.toml", "README.md", "model.bpk"])
@pytest.mark.parametrize("exported", [False, True])
def test_a_file_that_the_user_wrote_or_changed_is_never_replaced(name, exported, tmp_path):
    case = CASES["never_present"]()
    if exported:
        case.export(tmp_path)
    (tmp_path / "src").mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(bg.ExportError, match=f"{name} exists, and is not as an export wrote it"):
        case.export(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x if x.sum() > 0 else -x", "needs a tensor's values"),
        ("x / math.sqrt(x.shape[1])", "dynamic size `length`"),
        ("F.attention(heads, heads, heads, quiet_softmax=True)", "another formula"),
        ("x[..., :0] + 1", "has no elements"),
    ],
)
def test_a_refusal_names_the_line_and_leaves_nothing(line, words, tmp_path):
    program = single(line)
    case = Case(program.model(tmp_path), program.inputs(), program.dynamic)
    with pytest.raises(bg.ExportError, match=rf"program\.py:\d+: .*{words}") as caught:
        case.export(tmp_path / "crates" / "net")
    assert line in str(caught.value)
    assert [path.name for path in tmp_path.iterdir()] == ["program.py"]


def test_a_setting_that_burn_lacks_is_refused_by_path(tmp_path):
    model = nn.Sequential(nn.MultiHeadAttention(4, 2, quiet_softmax=True))
    with pytest.raises(bg.ExportError, match=r"layers\.0 has quiet_softmax=True"):
        export.to_burn(model, tmp_path)


def test_a_recurrent_layer_that_cannot_be_burns_is_refused(tmp_path):
    model = nn.Sequential(nn.Gru(4, 4).freeze("new_gate.*"))
    with pytest.raises(bg.ExportError, match=r"nn\.Gru.*partly frozen"):
        export.to_burn(model, tmp_path, floats(2, 3, 4))


@bg.module
class Leaky(bg.Module):
    def keep(self, x, found):
        found.append(x.exp())
        return x

    def forward(self, x):
        found = []
        return self.keep(x, found) + found[0]

    def noisy(self, x):
        return x * 2 if self.training else x

    def dropped(self, x):
        return F.dropout(x, 0.25, training=self.training)


def test_a_tensor_that_bypasses_a_methods_result_is_refused(tmp_path):
    with pytest.raises(bg.ExportError, match=r"test_burn\.py:\d+: A tensor leaves a module"):
        export.to_burn(Leaky(), tmp_path, floats(2, 3))


def test_what_training_does_is_kept_or_warned_of(rust):
    with pytest.warns(BurngenWarning, match=r"test_burn\.py:\d+: Leaky reads self\.training"):
        rust(Case(Leaky(), floats(2, 3), options={"method": "noisy"}))
    with warnings.catch_warnings(action="error"):
        source = rust(Case(Leaky(), floats(2, 3), options={"method": "dropped"}))
    assert "DropoutConfig::new(0.25).init().forward(x)" in source


def test_a_batch_norm_that_would_not_train_is_warned_of(tmp_path):
    model = nn.Sequential(nn.BatchNorm(3).freeze("gamma"))
    with pytest.warns(BurngenWarning, match=r"The BatchNorm at layers\.0 reads self\.training"):
        export.to_burn(model, tmp_path, floats(2, 3))


def test_a_local_attention_layer_keeps_its_dropout(rust):
    assert re.search(r"attend_dropping\([^;]*&self\.dropout", rust("unlike_burn"))


def test_arguments_that_make_no_sense(tmp_path):
    with pytest.raises(ArgumentError, match="Expected a module to export, got Tensor"):
        export.to_burn(Tensor(1), tmp_path)
    with pytest.raises(ArgumentError, match="need example inputs"):
        export.to_burn(Leaky(), tmp_path, dynamic={"x": {0: "batch"}})


def test_the_parity_test_covers_other_sizes_and_one(tmp_path):
    text = (CASES["tagger"]().export(tmp_path) / "tests/parity.rs").read_text()
    sizes = re.findall(r"fn matches_python_at_batch_(\d+)_length_(\d+)", text)
    assert len(sizes) == 3
    assert {("2", "5"), ("1", "1")} < set(sizes)


def test_the_rust_in_the_manual_is_real(tmp_path, monkeypatch):
    page = ROOT / "docs" / "rust.md"
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec(compile(script(page), page, "exec"), names)
    written = (names["crate"] / "src/lib.rs").read_text()
    shown = re.findall(r"```rust\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    assert len(shown) == 2
    for piece in shown:
        assert textwrap.indent(piece, "    ") in written


def test_lengths_are_refused_since_burns_layers_take_none(tmp_path):
    program = single("self.bigru(x, lengths=i[:, 0, 0] % x.shape[1] + 1)")
    with pytest.raises(bg.ExportError, match="leave out `lengths`"):
        export.to_burn(program.model(tmp_path), tmp_path / "net", program.inputs())


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("F.linear(x, np.eye(6))", "x.matmul("),
        ("F.linear(x, self.matrix, np.ones(6))", "x.matmul(self.matrix.val()"),
        ("F.layer_norm(x, np.ones(6))", "constant: Tensor::from_data([1.0, 1.0,"),
    ],
)
def test_an_array_may_stand_for_a_tensor(rust, line, code, tmp_path):
    program = single(line)
    assert code in rust(Case(program.model(tmp_path), program.inputs(), program.dynamic))


@bg.module
class Marked(bg.Module):
    mark: nn.Linear | None

    def forward(self, x):
        return x if self.mark is None else x.sin()


def test_an_option_that_some_modules_share_is_no_switch(rust):
    """Only one of those that share it is `Some` in Rust."""
    shared = nn.Linear(4, 4)
    source = rust(Case(Stack([Marked(shared), Marked(shared), Marked(None)]), floats(2, 4)))
    assert "is_some" not in source
    assert "self.units[1].forward(h) + x.clone(); self.units[2].forward_2(h)" in source


@bg.module
class Gated(bg.Module):
    gate: nn.GateController
    width: int

    def forward(self, x):
        return self.gate(x, x).reshape(-1, self.width)


def test_a_gate_is_burns_and_a_field_beside_a_minus_one_is_signed(rust):
    source = rust(Case(Gated(nn.GateController(4, 4), 2), floats(3, 4)))
    assert "self.gate.gate_product(x.clone(), x)" in source
    assert "reshape([-1, self.width as i64])" in source


def test_a_subclass_of_dropout_warns_that_its_rust_never_drops(tmp_path):
    class Thinning(nn.Dropout):
        pass

    with pytest.warns(BurngenWarning, match=r"reads self\.training"):
        export.to_burn(nn.Sequential(Thinning(0.5)), tmp_path / "crate", Tensor.ones((1, 2)))
