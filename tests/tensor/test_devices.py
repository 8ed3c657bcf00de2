import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from burngen import Device, Tensor, default_device
from burngen.backend import backend_of
from burngen.errors import DeviceError


def run(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "BURNGEN_BACKEND": "", **environment},
        capture_output=True,
        text=True,
    )
    return result.stdout + result.stderr


def test_a_device_is_interned_and_equals_its_names(jax):
    device = Device("jax:cpu:1")
    assert pickle.loads(pickle.dumps(device)) is device is Device(device)
    assert device == "jax:cpu:1" and device not in ("jax:cpu:2", "numpy", "jax:nothing")
    assert Device("jax") == "jax" and Device("jax").handle == jax.devices()[0]
    for spec in ("cuda", "jax:cpu:99", 3):
        with pytest.raises(DeviceError, match="jax:"):
            Device(spec)


def test_use_backend_is_per_thread(jax):
    with ThreadPoolExecutor(1) as pool:
        assert (default_device(), pool.submit(default_device).result()) == ("jax", "numpy")


@pytest.mark.parametrize("other", ["numpy", "jax:cpu:2"])
def test_devices_do_not_mix(jax, other):
    x, y = Tensor([0], device="jax:cpu:1"), Tensor([0], device=other)
    for mix in (lambda: x + y, lambda: x[y], lambda: Tensor.cat([x, y])):
        with pytest.raises(DeviceError, match=f"jax:cpu:1 and {other}"):
            mix()


@pytest.mark.parametrize("source", ["numpy", "jax:cpu:2"])
def test_a_moved_tensor_and_its_source_get_gradients_again_and_again(jax, source):
    x = Tensor([1.0, 2.0], device=source).require_grad()
    moved = x.to_device("jax:cpu:1")
    for _ in range(2):
        grads = (moved * moved).sum().backward()
        assert (x.grad(grads).device, moved.grad(grads).device) == (source, "jax:cpu:1")
        assert x.grad(grads).tolist() == moved.grad(grads).tolist() == [2, 4]


def test_new_tensors_combine_with_sharded_ones(jax):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:4], ("data",))
    sharded = jax.device_put(np.arange(4.0), jax.NamedSharding(mesh, jax.P("data")))
    assert (Tensor(sharded) + Tensor.ones(4)).tolist() == [1, 2, 3, 4]
    backend, plain = backend_of(sharded), Tensor.ones(4).array
    assert backend.devices_of(sharded) == [f"jax:cpu:{index}" for index in range(4)]
    assert backend.put_like(np.ones(4, "float32"), sharded).sharding == sharded.sharding
    assert not backend.put_like(sharded, plain).committed


def test_only_numpy_is_imported():
    code = """
import sys
from burngen import Tensor
x = Tensor.random((2, 2)).require_grad()
(x @ x)[[0]].softmax().sum().backward()
print(x.device == "jax", {"jax", "ml_dtypes", "jinja2", "libcst"} & set(sys.modules))
"""
    assert run(code) == "False set()\n"


def test_selecting_a_missing_jax_says_what_to_install():
    code = "import sys; sys.modules['jax'] = None; import burngen; burngen.Tensor(1)"
    assert "pip install 'burngen[jax]'" in run(code, BURNGEN_BACKEND="jax")


def test_hooks_run_when_somebody_else_imports_jax(jax):
    code = """
from burngen.backend import default_device, on_jax_import, set_backend
on_jax_import(lambda jax: print(jax.tree.leaves([1])))
print("before")
import jax
set_backend("jax")
print(default_device().backend)
"""
    assert run(code).startswith("before\n[1]\njax\n")
