import pytest

from tests.interop.burn import Judges, need_cargo


@pytest.fixture(scope="session")
def burn():
    """Real Burn, by version."""
    need_cargo()
    return Judges()
