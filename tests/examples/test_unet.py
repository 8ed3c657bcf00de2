"""The U-Net example learns its task, keeps its best epoch, and resumes exactly."""

import dataclasses

import numpy as np
import pytest

import burngen as bg


@pytest.fixture
def unet(example):
    return example("unet")


def small(unet):
    return unet.Config(widths=(4, 8), image_size=12, images=24, batch_size=8, epochs=3)


@pytest.mark.slow
def test_it_finds_the_discs_and_not_the_squares(unet, backend, tmp_path):
    model = unet.train(unet.Config(), tmp_path)
    images, masks = unet.draw(64, 27, seed=99)  # A size that it has not seen, and an odd one.
    found, wanted = model(images).numpy() > 0, masks.numpy() > 0
    # A model that also marked the squares would reach about 0.75.
    assert (found & wanted).sum() / (found | wanted).sum() > 0.85


@pytest.mark.parametrize("name", ["numpy", pytest.param("jax", marks=pytest.mark.slow)])
def test_an_interrupted_run_ends_as_a_whole_one_does(unet, name, tmp_path, monkeypatch):
    bg.set_backend(name)
    config, step, calls = small(unet), unet.step, []
    whole = unet.train(config, tmp_path / "whole")

    def interrupted(*args):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(unet, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        unet.train(config, tmp_path / "broken")
    resumed = unet.train(config, tmp_path / "broken")
    assert len(calls) == 5 + 6
    first, second = (
        bg.load_checkpoint(tmp_path / run / "last.ckpt", model=config.init())
        for run in ("whole", "broken")
    )
    assert first["scores"] == second["scores"]
    for one, other in ((whole, resumed), (first["model"], second["model"])):
        for path, array in one.state_dict().items():
            np.testing.assert_array_equal(other.state_dict()[path], array, path)


def test_the_best_epoch_is_kept_with_its_config(unet, tmp_path, monkeypatch):
    config, seen = small(unet), []

    def overlap(model, *held_out):
        seen.append(model.state_dict())
        return bg.Tensor([0.2, 0.9, 0.5][len(seen) - 1])

    monkeypatch.setattr(unet, "overlap", overlap)
    with bg.use_backend("numpy"):
        best = unet.train(config, tmp_path)
        assert unet.Config.load(tmp_path / "best.bpk") == config
        with pytest.raises(SystemExit, match="another config"):
            unet.train(dataclasses.replace(config, lr=0.1), tmp_path)
    heads = [np.array_equal(best.head.weight.numpy(), state["head.weight"]) for state in seen]
    assert heads == [False, True, False]
