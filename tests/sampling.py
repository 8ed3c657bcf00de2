"""`--sample`: run a few of each test's cases on JAX, and leave the others to `make slow`.

JAX compiles each operation of each case anew, which is most of what the tests cost. Cases on
NumPy are never sampled, and those that are already marked slow do not count.
"""

import zlib
from collections import defaultdict

import pytest

SAMPLED = 3


def pytest_addoption(parser):
    parser.addoption(
        "--sample", action="store_true", help=f"mark all but {SAMPLED} JAX cases of a test as slow"
    )


def _is_on_jax(item):
    values = item.callspec.params.values()
    return "jax" in item.fixturenames or "jax" in [x for x in values if isinstance(x, str)]


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sample"):
        return
    cases = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec") and _is_on_jax(item) and not item.get_closest_marker("slow"):
            cases[item.path, item.originalname].append(item)
    for listed in cases.values():
        # By a checksum of the name, so that the sample is spread out and the same in every run.
        listed.sort(key=lambda item: zlib.crc32(item.name.encode()))
        for item in listed[SAMPLED:]:
            item.add_marker(pytest.mark.slow)
