import gc
import importlib.util
import os
from pathlib import Path

# JAX reads this once, when it starts: four simulated devices cover moves and sharding.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")

import pytest
from hypothesis import HealthCheck, settings

from burngen.tensor import retention

pytest_plugins = ["tests.sampling"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Every test of a gradient then also checks that the rule reads no more than it has declared.
retention.LARGE = 0

FIXTURES = Path(__file__).resolve().parents[2] / "shared" / "fixtures"
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Keep what earlier files left, mostly JAX's programs, out of every garbage collection."""
    gc.collect()
    gc.freeze()


def _selected(name):
    from burngen.backend import use_backend
    from burngen.tensor.random import seed

    seed(0)
    with use_backend(name):
        yield name


@pytest.fixture(params=["numpy", pytest.param("jax", marks=needs_jax)])
def backend(request):
    """Run the test once on each backend, seeded. Gives the backend's name."""
    yield from _selected(request.param)


@pytest.fixture
def jax():
    """Run the test on JAX alone, seeded. Gives the `jax` package."""
    package = pytest.importorskip("jax", reason="JAX is not installed")
    for _ in _selected("jax"):
        yield package


@pytest.fixture(scope="session")
def fixtures():
    """The folder of real files that lies beside the checkout."""
    if not FIXTURES.is_dir():
        if os.environ.get("BURNGEN_REQUIRE_FIXTURES"):
            pytest.fail("../shared/fixtures is missing")
        pytest.skip("../shared/fixtures is missing")
    return FIXTURES
