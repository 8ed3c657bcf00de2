"""Ports a PyTorch module, and runs the port beside it without the port's own comparison."""

import subprocess
import sys

import numpy as np
import torch

from burngen import Tensor, containers, port


def ported(module, folder, inputs, **options):
    """The port's model in inference, and its text."""
    path = port.from_torch(module, folder / "model.py", inputs, **options)
    return load(path).valid(), path.read_text(encoding="utf-8")


def load(path):
    name = f"port_{abs(hash(path.read_bytes()))}"
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module.load()


def as_burngen(value):
    """Integers become int32, which both backends have."""
    return containers.mapped(
        value,
        lambda _, x: (
            Tensor(x.numpy().astype("int32" if x.dtype == torch.int64 else x.numpy().dtype))
            if isinstance(x, torch.Tensor)
            else x
        ),
    )


def arrays(result):
    leaves = [leaf for leaf in containers.leaves(result) if leaf is not None]
    return [np.asarray(x.detach().numpy() if hasattr(x, "detach") else x) for x in leaves]


def assert_agree(model, module, *args, method="forward", **keywords):
    """On the default backend, to which `model` must have been loaded."""
    actual = arrays(getattr(model, method)(*as_burngen(args), **as_burngen(keywords)))
    copies = containers.mapped(
        (args, keywords), lambda _, x: x.clone() if torch.is_tensor(x) else x
    )
    function = module.eval() if method == "forward" else getattr(module.eval(), method)
    expected = arrays(function(*copies[0], **copies[1]))
    assert [(x.shape, x.dtype.kind) for x in actual] == [(x.shape, x.dtype.kind) for x in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def assert_clean(path):
    """The file passes ruff's default rules and `burngen check`."""
    for tool in (["ruff", "check", "--isolated", "--no-cache"], ["burngen", "check"]):
        command = [sys.executable, "-m", *tool, path]
        done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
