"""With BURNGEN_VERIFY_JIT=1, a stale program is an error, whatever made it stale."""

import os

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, optim
from burngen.errors import TraceError
from tests.transforms.models import assert_same_state, batch, net, train_step


@pytest.fixture(autouse=True)
def verifying(jax, monkeypatch):
    monkeypatch.setenv("BURNGEN_VERIFY_JIT", "1")
    monkeypatch.setenv("TEST_NUMBER", "2")


def hidden():
    """A number that the watch does not see, since a library function gives it."""
    return int(os.getenv("TEST_NUMBER"))


def one_element(x):
    table = np.zeros(5000, np.float32)
    table[2500] = hidden()
    return x * Tensor(table).sum()


def inside_a_loop(x):
    import jax

    return Tensor(jax.lax.fori_loop(0, 2, lambda _, y: y * hidden(), x.array))


@pytest.mark.parametrize(
    "function, difference",
    [
        (lambda x: x * hidden(), r"the constant 2\. then, and the constant 3\. now"),
        (lambda x: x.exp() if hidden() == 2 else x.sin(), "`exp` then, and the operation `sin`"),
        (lambda x: x.exp() - x if hidden() == 2 else x - x.exp(), "value 1 then, and value 0"),
        (lambda x: (x, hidden()), "another result"),
        (one_element, "the constant"),
        (inside_a_loop, "the constant 2"),
    ],
)
def test_a_stale_program_raises(function, difference, monkeypatch):
    compiled, x = bg.jit(function), Tensor(1.0)
    assert repr(compiled(x)) == repr(compiled(x)) == repr(function(x))
    monkeypatch.setenv("TEST_NUMBER", "3")
    with pytest.raises(TraceError, match=f"stale program: .*{difference}.* Pass that as an arg"):
        compiled(x)


def test_a_change_that_the_watch_sees_recompiles_as_ever():
    compiled = bg.jit(lambda x: x * factor)
    for factor in (1, 1, 2, 2):
        assert compiled(Tensor(1.0)).item() == factor


def test_verifying_changes_no_result(monkeypatch):
    def trained():
        step, model, adam = bg.jit(train_step, donate=True), net(dropout=0.2), optim.Adam(0.1)
        for _ in range(3):
            model, _ = step(model, adam, *batch())
        assert adam.steps == 3
        return model

    verified = trained()
    monkeypatch.setenv("BURNGEN_VERIFY_JIT", "0")
    assert_same_state(verified, trained(), tol=0)
