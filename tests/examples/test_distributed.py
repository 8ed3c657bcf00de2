"""Two real processes on this machine, against eager training on NumPy."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import optim
from tests.support import assert_close

pytest.importorskip("jax", reason="JAX is not installed")
ROOT = Path(__file__).resolve().parents[2]


def run_two(folder, arguments, devices):
    """Run `python *arguments(coordinator, rank)` as two processes, and give what they printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    env["PYTHONPATH"] = f"{ROOT}{os.pathsep}{ROOT / 'examples'}"
    logs, workers = [folder / f"{rank}.log" for rank in range(2)], []
    try:
        for rank, log in enumerate(logs):
            command = [sys.executable, *arguments(coordinator, str(rank))]
            with log.open("w") as out:
                workers.append(
                    subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out)
                )
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline and any(worker.poll() is None for worker in workers):
            time.sleep(0.05)
    finally:
        for worker in workers:
            worker.kill()
    codes, printed = [worker.wait() for worker in workers], [log.read_text() for log in logs]
    assert codes == [0, 0], "\n".join(printed)
    return printed


def on_one_device(distributed, steps):
    bg.seed(0)
    model, adam = distributed.network(), optim.Adam(0.02)
    for number in range(1, steps + 1):
        model, loss = distributed.step(model, adam, *distributed.batch(number))
    assert model.devices() == ["numpy"]
    return model.state_dict(), adam, loss.item()


def assert_same(actual, expected):
    assert list(actual) == list(expected) and "layers.1.running_var" in expected
    for path, array in expected.items():
        assert_close(actual[path], array)


@pytest.fixture
def distributed(example):
    with bg.use_backend("numpy"):
        yield example("distributed")


def test_two_processes_train_as_one_device_does(distributed, tmp_path):
    def arguments(coordinator, rank):
        options = ["--coordinator", coordinator, "--processes", "2", "--rank", rank]
        return [ROOT / "examples" / "distributed.py", *options]

    first, second = run_two(tmp_path, arguments, devices=1)
    expected, adam, loss = on_one_device(distributed, distributed.STEPS)
    assert float(first.split("step 20: loss ")[1].split()[0]) == pytest.approx(loss, abs=1e-4)
    assert "loss" not in second

    path = tmp_path / "distributed.checkpoint"
    items = bg.load_checkpoint(path, model=distributed.network(), optimizer=optim.Adam(0.02))
    assert items["model"].devices() == ["numpy"] and items["step"] == items["optimizer"].steps == 20
    assert_same(items["model"].state_dict(), expected)
    states = items["optimizer"].into_record().states
    for (_, param), state in zip(
        items["model"].named_params(), adam.into_record().states.values(), strict=True
    ):
        assert_close(states[param.id]["moment_1"], state["moment_1"])


def test_a_model_split_across_two_processes_saves_loads_and_resumes(distributed, tmp_path):
    run_two(tmp_path, lambda *rest: [Path(__file__).with_name("split_model.py"), *rest], devices=2)
    after_two, after_four = (on_one_device(distributed, steps)[0] for steps in (2, 4))
    for name in ("two.mpk", "two.safetensors"):
        assert_same(distributed.network().load_file(tmp_path / name).state_dict(), after_two)
    seen = dict.fromkeys(["two.mpk", "two.safetensors"], after_two)
    seen |= dict.fromkeys(["numpy", "jax", "own"], after_four)
    for name, expected in seen.items():
        for rank in range(2):
            with np.load(tmp_path / f"{name}-{rank}.npz") as arrays:
                assert_same(arrays, expected)
