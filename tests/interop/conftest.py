import os
import shutil

import pytest

from tests.interop.burn import Judges


@pytest.fixture(scope="session")
def burn():
    """Real Burn, by version."""
    if shutil.which("cargo") is None:
        if os.environ.get("CI"):
            pytest.fail("cargo is not installed")
        pytest.skip("cargo is not installed")
    return Judges()
