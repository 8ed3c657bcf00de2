import importlib.util
import inspect
import sys
from pathlib import Path

import pytest

from tests.core import zoo as decorated


@pytest.fixture(scope="session", params=["decorated", "generated"])
def zoo(request, tmp_path_factory):
    """The test classes from `@module`, and from `burngen gen`."""
    if request.param == "decorated":
        return decorated
    from tests.codegen.project import generate_source

    path = tmp_path_factory.mktemp("generated") / "generated_zoo.py"
    path.write_text(generate_source(Path(decorated.__file__)), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(f"{request.param}_zoo", path)
    sys.modules[spec.name] = copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    assert inspect.unwrap(copy.Leaf.visit).__code__.co_filename == str(path)
    return copy
