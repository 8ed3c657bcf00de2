"""`recorder.record` and `recorder.load` do what `save_file` and `load_file` do."""

import io

import pytest

import burngen as bg
from burngen import Module, Param, field, module, nn, optim, record
from burngen.errors import ArgumentError
from burngen.record.opening import open_record
from burngen.record.outline import Outline
from tests.interop.compare import without_settings
from tests.interop.models import MODELS, Containers
from tests.record.models import (
    FORMATS,
    NAMED,
    Mlp,
    assert_same,
    ids,
    mixed,
    mlp,
    recorder_for,
    tied,
)
from tests.record.test_bad_files import encoded
from tests.record.test_foreign_files import SQUARE, foreign, square
from tests.record.torch_files import tensor, zip_file

MPK = record.NamedMpkFileRecorder()


def halved(model):
    class Half(bg.ModuleMapper):
        def map_float(self, id, tensor):
            return tensor.astype("float16")

    return model.map(Half())


def recorded(model, recorder):
    recorder.record(model.into_record(), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("format", FORMATS)
def test_a_record_goes_to_a_file_and_back(backend, format, tmp_path):
    model, recorder = mixed(fill=5), recorder_for(f".{format}")
    path = recorder.record(model.into_record(), tmp_path / "m")
    assert path.name == f"m.{format}"
    with open_record(path, template=lambda burn: Outline(model, burn=burn).tree) as contents:
        assert contents.layout.settings == {}  # A record has no constants.
    loaded = mixed().load_record(recorder.load(tmp_path / "m"))
    assert_same(loaded, model)
    assert ids(loaded) == ids(model)


@pytest.mark.parametrize("format", FORMATS)
def test_without_settings_to_state_both_write_the_same_bytes(format):
    @module
    class Tagger(Module):
        layers: tuple[nn.Embedding, nn.BiLstm, nn.Dropout]

    model = Tagger((nn.Embedding(3, 2), nn.BiLstm(2, 2), nn.Dropout(0.1)))
    assert recorded(model, recorder_for(f".{format}")) == encoded(model, format)


# Containers has a list of constants, whose length only the Burns before 0.21 store.
@pytest.mark.parametrize(
    ("kind", "burn"),
    [(kind, "0.21") for kind in MODELS] + [(k, "0.18") for k in MODELS if k is not Containers],
)
@pytest.mark.parametrize("recorder", [record.NamedMpkFileRecorder, record.BinFileRecorder])
def test_the_record_of_every_layer_gives_the_bytes_of_save_file(kind, burn, recorder):
    (model := kind()).save_file(expected := io.BytesIO(), recorder("half", burn=burn))
    assert recorded(model, recorder("half", burn=burn)) == without_settings(expected.getvalue())


@pytest.mark.parametrize("format", ["mpk", "bin.gz", "bpk"])
def test_both_are_snapshots_and_one_record_serves_many_loads(format, tmp_path):
    model, recorder = mlp(), recorder_for(f".{format}")
    taken, expected = model.into_record(), model.clone()
    model.load_state_dict(mlp().state_dict())
    read = recorder.load(path := recorder.record(taken, tmp_path / "m"))
    path.write_bytes(b"")
    assert halved(mlp()).load_record(read).head.weight.dtype == "float16"
    assert_same(mlp().load_record(read), expected)


def test_ties_and_quantized_weights_are_kept():
    loaded = tied((0.0, 0.0)).load_record(MPK.load(recorded(tied(), MPK)))
    assert (loaded.a is loaded.b, loaded.a.tolist()) == (True, [1, 2])
    model = mlp().quantize_weights(bg.Quantizer())
    again = recorded(mlp().load_record(MPK.load(recorded(model, MPK))), MPK)
    assert again == without_settings(encoded(model, "mpk"))


@pytest.mark.parametrize("format", NAMED)
def test_pytorchs_layout_is_decoded_by_the_module(format, tmp_path):
    model = nn.Sequential(nn.MultiHeadAttention(2, 1), nn.Linear(2, 2))
    read = MPK.load(model.save_file(tmp_path / f"m.{format}", layout="pytorch").read_bytes())
    fresh = nn.Sequential(nn.MultiHeadAttention(2, 1), nn.Linear(2, 2))
    assert_same(fresh.load_record(read), model)


def test_pytorchs_own_file_and_a_guessed_layout():
    file = zip_file({"net": {"weight": tensor(SQUARE)}})
    read = record.PyTorchFileRecorder(key="net").load(file)
    assert square().load_record(read).weight.tolist() == SQUARE.T.tolist()
    with pytest.raises(bg.LoadingError, match="taken apart only by its module"):
        _ = read.weight
    with pytest.raises(bg.LoadingError, match=r"does not say which layout.*to load_file"):
        _ = square().load_record(MPK.load(foreign({"weight": SQUARE})))


def test_a_part_of_a_record_loads_a_part_of_a_module(backend):
    model = mixed(fill=5)
    read = MPK.load(encoded(model, "mpk"), device=backend)
    assert_same(nn.Linear(3, 3).load_record(read.stack[0]), model.stack[0])
    assert_same(nn.BatchNorm(3).load_record(read.named["first"]), model.named["first"])
    assert (read.counts.id, read.counts.val().tolist()) == (model.counts.id, [5, -5, 7])
    assert (read.kept.tolist(), read.kept.device) == ([5.5, 2, 3], model.kept.device)
    with pytest.raises(bg.LoadingError, match=r"(?s)the part stak of .*weight: missing"):
        _ = nn.Linear(3, 3).load_record(read.stak)


def test_parts_of_several_files_make_one_record():
    first, second = mlp(), mlp()
    a, b = (MPK.load(encoded(model, "bpk")) for model in (first, second))
    parts = Mlp.Record(body=a.body, norm=a.norm, head=b.head)
    assert_same(mlp().load_record(parts), Mlp(first.body, first.norm, second.head))
    with pytest.raises(bg.LoadingError, match=r"part head of .*\n  weight: the module has shape"):
        _ = mlp(outputs=5).load_record(parts)


@module
class ByHand(Module):
    head: nn.Linear
    scale: Param

    def load_record(self, record):
        return ByHand(self.head.load_record(record.head), self.scale.load_record(record.scale))


@module
class Around(Mlp):
    def load_record(self, record):
        return Module.load_record(self, record)


@pytest.mark.parametrize(
    ("build", "format"),
    [
        (lambda n: ByHand(nn.Linear(2, 2), Param([n])), "mpk"),
        (lambda n: Around(*vars(mlp()).values()), "bin"),
    ],
)
def test_a_hand_written_load_record_takes_it(build, format):
    model = build(1.0)
    assert_same(build(0.0).load_record(MPK.load(encoded(model, format))), model)


@pytest.mark.parametrize("format", ["mpk", "bin"])
def test_a_misfit_is_reported_as_by_load_file(format, tmp_path):
    path, recorder = mlp().save_file(tmp_path / f"m.{format}"), recorder_for(f".{format}")
    with pytest.raises(bg.LoadingError, match=r"head\.weight: the module has shape") as expected:
        _ = mlp(outputs=5).load_file(path)
    with pytest.raises(bg.LoadingError) as caught:
        _ = mlp(outputs=5).load_record(recorder.load(path))
    assert str(caught.value) == str(expected.value)
    with pytest.raises(bg.RecorderError, match="no such file"):
        recorder.load(tmp_path / "other")


@module
class Sized(Module):
    w: Param
    shape: tuple[int, ...] = (1, 2, 3)
    sizes: list[int] = field(default_factory=lambda: [4, 5])


def test_constants_whose_length_a_record_does_not_keep():
    model = Sized(Param([1.0]))
    for recorder in (MPK, record.BinFileRecorder(burn="0.21")):
        assert_same(Sized(Param([0.0])).load_file(recorded(model, recorder)), model)
    with pytest.raises(ArgumentError, match=r"needs the length of shape.*save_file"):
        recorded(model, record.BinFileRecorder())


@pytest.mark.parametrize("wrong", [mlp, lambda: optim.Adam(0.1).into_record(), dict])
def test_only_a_modules_record_is_recorded(wrong, tmp_path):
    with pytest.raises(ArgumentError, match=r"into_record\(\) gives.*save_file"):
        MPK.record(wrong(), tmp_path / "m")
