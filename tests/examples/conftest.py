import importlib
from contextlib import ExitStack
from pathlib import Path

import pytest

import burngen as bg


@pytest.fixture
def example(monkeypatch):
    """Import an example by name. The backend that its `main` selects ends with the test."""
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    with ExitStack() as stack:
        monkeypatch.setattr(bg, "set_backend", lambda to: stack.enter_context(bg.use_backend(to)))
        yield importlib.import_module
