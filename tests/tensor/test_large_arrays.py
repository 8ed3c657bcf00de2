"""What NumPy's kernels do differently once arrays are large."""

import platform

import numpy as np
import pytest

from burngen import Tensor
from burngen.nn import functional as F
from tests.codegen.project import python

LAYERS = """
import resource, burngen as bg
x = bg.Tensor.ones((512, 512), device="numpy")
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(10):
        [x + 1 for _ in range(8)]
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_temporaries_of_a_megabyte_reuse_their_pages(tmp_path):
    pages_of_one_temporary = 256
    assert int(python("-c", LAYERS, cwd=tmp_path).stdout) < pages_of_one_temporary


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_relu_of_a_long_array(dtype):
    pairs = [(-2, 0), (0, 0), (3, 3)]
    if dtype != "int32":
        pairs += [(-np.inf, 0), (np.inf, np.inf), (np.nan, np.nan)]
    given, expected = np.tile(np.array(pairs, dtype).T, 5000)
    out = F.relu(Tensor(given, dtype=dtype, device="numpy"))
    np.testing.assert_array_equal(out.numpy(), expected, strict=True)
