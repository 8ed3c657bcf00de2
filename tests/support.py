"""Comparisons, tolerances and measurements that every test shares."""

import tracemalloc

import numpy as np

TOLERANCE = {"float64": 1e-9, "float32": 2e-5, "float16": 5e-3, "bfloat16": 4e-2}


def assert_close(actual, expected, *, dtype=None, tol=None):
    """Compare shape and values, and the dtype if one is given."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    if dtype is not None:
        assert actual.dtype == dtype, f"dtype {actual.dtype}, expected {dtype}"
    tol = TOLERANCE.get(actual.dtype.name, 0) if tol is None else tol
    np.testing.assert_allclose(
        actual.astype(np.float64), expected.astype(np.float64), rtol=tol, atol=tol
    )


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
