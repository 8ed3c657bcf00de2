import importlib.util
import os

import pytest

HAS_TORCH = importlib.util.find_spec("torch") is not None
if HAS_TORCH:
    import torch

    torch.manual_seed(0)  # For the layers that the files make as they are imported.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_pycollect_makemodule(module_path, parent):
    """These files define PyTorch's classes at their top, so without it each is skipped whole."""
    if HAS_TORCH or os.environ.get("BURNGEN_REQUIRE_TORCH"):
        return None
    return WithoutTorch.from_parent(parent, path=module_path)


class WithoutTorch(pytest.Module):
    def collect(self):
        pytest.skip("needs PyTorch (make pytorch)")
