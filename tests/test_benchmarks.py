"""The benchmarks leave no operation out, and the manual quotes them rightly."""

import inspect
import re

import pytest

from benchmarks import report
from benchmarks.cases import CASES
from burngen import nn, xp
from burngen.nn import functional
from burngen.tensor.methods import Methods
from burngen.tensor.public import ELEMENTWISE

NO_ARITHMETIC = {
    *("require_grad", "set_require_grad", "detach", "backward", "grad", "grad_remove", "inplace"),
    *("to_device", "dequantize", "numpy", "item", "tolist", "AttentionCache", "LstmState"),
    *("asarray", "from_dlpack", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    *("positive", "real", "conj"),
}
TIMED_AS = {
    "cat": "concat",
    "expand_dims": "unsqueeze",
    "permute_dims": "transpose",
    "matrix_transpose": "swapaxes",
    "broadcast_arrays": "broadcast_to",
    "cumulative_sum": "cumsum",
    "empty_like": "zeros_like",
    "invert": "bitwise_invert",
    **dict.fromkeys(("unique_all", "unique_counts", "unique_inverse"), "unique_values"),
}


def plain(name):
    """What a function and its layer have in common, such as `max_pool2d` and `MaxPool2d`."""
    return re.sub("_|,.*", "", name).lower()


def test_every_public_operation_and_layer_has_a_case():
    public = {*functional.__all__, *ELEMENTWISE, *(x for x in vars(Methods) if x[0] != "_")}
    public |= {name for name in xp.__all__ if inspect.isfunction(getattr(xp, name))}
    public |= {name for name in nn.__all__ if inspect.isclass(getattr(nn, name))}
    wanted = {plain(TIMED_AS.get(name, name)) for name in public - NO_ARITHMETIC}
    assert wanted - set(map(plain, CASES)) == set()


@pytest.mark.parametrize("page", [report.PAGE, report.README], ids=lambda page: page.name)
def test_the_headlines_are_the_published_results(page):
    assert page.read_text(encoding="utf-8") == report.with_headlines(page)
