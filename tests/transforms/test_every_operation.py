"""Every operation and layer of the export cases, under `bg.remat` and under `bg.autocast`."""

import numpy as np
import pytest

import burngen as bg
from burngen.export.examples import tensors_in
from tests.export.cases import CASES
from tests.export.programs import NAMES, all_inputs, field


class Fields:
    """Stands for `self`, with layers that are in training mode."""

    training = True

    def __getattr__(self, name):
        return field(name)


def results_and_gradients(case, wrap=lambda fn: fn):
    inputs = all_inputs(2, 5)
    floats = {name: x.require_grad() for name, x in inputs.items() if x.dtype == "float32"}

    def run():
        bg.seed(0)
        computed = {name: x * 1 for name, x in floats.items()}
        return eval(case, {**NAMES, **inputs, **computed, "self": Fields()})

    results = [x.astype("float32") for x in tensors_in(wrap(run)()).values()]
    grads = sum(x.sin().sum() for x in (*results, *floats.values())).backward()
    return [x.numpy() for x in results], [x.grad(grads).numpy() for x in floats.values()]


@pytest.mark.filterwarnings("ignore::burngen.BurngenWarning")
def test_remat_changes_no_bit_and_autocast_only_rounds():
    for case in CASES:
        results, gradients = expected = results_and_gradients(case)
        np.testing.assert_equal(results_and_gradients(case, bg.remat), expected, case)
        with bg.autocast("float16"):
            found = results_and_gradients(case)
        for ours, exact in zip([*found[0], *found[1]], [*results, *gradients], strict=True):
            bound = 0.03 * (1 + np.abs(exact[np.isfinite(exact)]).max(initial=0))
            np.testing.assert_allclose(ours, exact, rtol=0, atol=bound, err_msg=case)
