import numpy as np
import pytest

pytestmark = pytest.mark.pretrained


@pytest.fixture
def stored(fixtures):
    return np.load(fixtures / "pretrained" / "resnet18.npz")


def test_logits_match_pytorch(backend, example, stored):
    resnet = example("resnet")
    logits = resnet.load().valid()(resnet.normalize(stored["images"]))
    np.testing.assert_allclose(logits.numpy(), stored["logits"], rtol=0, atol=2e-3)


def test_fine_tuning_learns_a_head_and_keeps_the_backbone(backend, example):
    resnet = example("resnet")
    stripes = np.broadcast_to(np.arange(64) // 4 % 2 * 255, (3, 64, 64))
    images = np.stack([stripes, stripes.swapaxes(1, 2)])
    model = resnet.load()
    before = {path: value.copy() for path, value in model.state_dict().items()}

    tuned = resnet.fine_tune(model, images, [0, 1], steps=10)

    after = tuned.state_dict()
    assert after.keys() == before.keys()
    changed = [path for path in before if before[path].tobytes() != after[path].tobytes()]
    assert changed == ["fc.weight", "fc.bias"]
    assert resnet.classify(tuned.valid(), resnet.normalize(images)).numpy().diagonal().min() > 0.9


def test_the_script_classifies_a_file_and_learns_from_a_folder(run_example, tmp_path):
    from PIL import Image

    stripes = np.broadcast_to(np.arange(300) // 10 % 2 * 255, (300, 300)).astype(np.uint8)
    for name, pixels in {"upright": stripes, "level": stripes.T}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "data" / name / "0.png")
    image = "data/upright/0.png"
    assert run_example("resnet", image).count("ImageNet class") == 5
    printed = run_example("resnet", image, "--fine-tune", "data", "--steps", "6")
    assert [line.split()[-1] for line in printed.splitlines()[-2:]] == ["upright", "level"]
