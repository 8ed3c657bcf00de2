"""Weights that Burn and PyTorch wrote."""

import io

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Tensor, module, nn, record
from burngen.record import Limits
from burngen.record.opening import open_record
from burngen.record.outline import Outline
from tests.interop.compare import content
from tests.record.mnist_models import ModelA, ModelB, ModelC

MNIST = {
    "mnist-v0.18.0.bin": (ModelA, 997),
    "mnist-v0.21.0.bin": (lambda: ModelB(256), 997),
    "mnist-head.bpk": (lambda: ModelB(128), 986),
    "mnist.pt": (ModelC, 995),
    "mnist.safetensors": (ModelC, 999),
}


@module
class Chunker(Module):
    embedding_words: nn.Embedding
    embedding_upos: nn.Embedding
    lstm: nn.BiLstm
    linear_out: nn.Linear
    dropout: nn.Dropout


@module
class Joint(Module):
    char_embed: nn.Embedding
    conv_a: nn.Conv1d
    conv_b: nn.Conv1d
    suffix_embed: nn.Embedding
    word_lstm: nn.BiLstm
    tag_head: nn.Linear
    chunk_head: nn.Linear


def chunker():
    embeddings = nn.Embedding(32960, 6), nn.Embedding(20, 8)
    return Chunker(*embeddings, nn.BiLstm(14, 14, bias=False), nn.Linear(28, 1), nn.Dropout(0.1))


@pytest.fixture(scope="module")
def digits(fixtures):
    data = np.load(fixtures / "mnist-1000.npz")
    images = (data["images"][:, None] / np.float32(255) - 0.1307) / 0.3081
    return images.astype(np.float32), data["labels"]


def predict(model, images):
    run = bg.jit(lambda model, x: model(x))
    return np.concatenate([run(model, Tensor(batch)).numpy() for batch in np.split(images, 20)])


@pytest.mark.parametrize("name", MNIST)
def test_mnist_models_reach_their_accuracy_also_in_int8(name, fixtures, digits, backend):
    (build, correct), (images, labels) = MNIST[name], digits
    model = build().load_file(fixtures / "burn" / name).valid()
    logits = predict(model, images)
    assert (logits.argmax(1) == labels).sum() == correct
    expected = np.load(fixtures / "burn" / f"{name}.logits.npy")
    np.testing.assert_allclose(logits[:32], expected, atol=1e-3)

    int8 = predict(model.quantize_weights(bg.Quantizer()), images)
    assert not np.array_equal(int8, logits)
    assert (int8.argmax(1) == labels).sum() >= correct - 5


def test_the_chunker_loads_and_saves_to_burns_bytes(fixtures, tmp_path):
    path = fixtures / "burn" / "harper-chunker-v0.17.1.mpk"
    model = chunker().load_file(path)
    assert model.num_params() == 201_085
    first = model.embedding_words.weight.numpy()[0, :3]
    assert first.tolist() == np.float32([0.5079124, 0.73633844, 0.21784589]).tolist()
    ours = model.save_file(tmp_path / "again").read_bytes()
    assert ours == path.read_bytes().replace(b"0.17.1", b"0.18.0")


def test_the_half_precision_joint_model_loads_and_goes_back_to_burn_0_21(fixtures, tmp_path):
    path = fixtures / "burn" / "harper-joint-v0.21.0.mpk"
    model = Joint(
        nn.Embedding(218, 24),
        nn.Conv1d(24, 64, 3),
        nn.Conv1d(24, 64, 5),
        nn.Embedding(2001, 32),
        nn.BiLstm(160, 128, bias=True),
        nn.Linear(256, 17),
        nn.Linear(256, 1),
    ).load_file(path)
    assert model.num_params() == 383_266
    assert model.char_embed.weight.dtype == np.float32
    first = model.char_embed.weight.numpy()[0, :3]
    assert first.tolist() == [-0.11053466796875, 0.8193359375, -1.0771484375]
    recorder = record.NamedMpkFileRecorder("half", burn="0.21")
    assert content(model.save_file(tmp_path / "again", recorder)) == path.read_bytes()


@pytest.mark.parametrize(
    "name", ["harper-chunker-v0.17.1.mpk", "harper-joint-v0.21.0.mpk", *list(MNIST)[:3]]
)
def test_decoding_and_encoding_gives_the_same_bytes(name, fixtures):
    path, again = fixtures / "burn" / name, io.BytesIO()
    with open_record(
        path, template=lambda burn: Outline(MNIST[name][0](), burn=burn).tree
    ) as contents:
        metadata, format = contents.metadata, contents.format
        if format.is_tree:
            format.write_tree(again, metadata, contents.tree)
        else:
            format.write_tensors(again, metadata, contents.tensors, Limits())
    assert again.getvalue() == path.read_bytes()


def test_safetensors_are_read_as_their_own_package_reads_them(fixtures):
    theirs = pytest.importorskip("safetensors.numpy")
    for path in fixtures.glob("*/*.safetensors"):
        ours, expected = record.load_tensors(path), theirs.load_file(path)
        assert ours.keys() == expected.keys() and len(ours) > 5
        for name, array in expected.items():
            np.testing.assert_array_equal(ours[name], array, strict=True)


def test_shapes_are_checked_although_burn_does_not(fixtures):
    with pytest.raises(bg.LoadingError, match=r"fc1.weight: .* \(1600, 128\), .* \(1600, 256\)"):
        _ = ModelB(128).load_file(fixtures / "burn" / "mnist-v0.21.0.bin")
