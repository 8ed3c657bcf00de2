import importlib.util
import inspect
import sys
from pathlib import Path

import pytest

from tests.core import zoo as decorated

RELEASED = Path(__file__).parents[1] / "stored" / "release1" / "zoo.py"


@pytest.fixture(scope="session", params=["decorated", "generated", "released"])
def zoo(request, tmp_path_factory):
    """The test classes from `@module`, from `burngen gen`, and from its first release."""
    if request.param == "decorated":
        return decorated
    path = RELEASED
    if request.param == "generated":
        from burngen.derive.static import generate_source

        path = tmp_path_factory.mktemp("generated") / "generated_zoo.py"
        path.write_text(generate_source(Path(decorated.__file__)), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(f"{request.param}_zoo", path)
    sys.modules[spec.name] = copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    assert inspect.unwrap(copy.Leaf.visit).__code__.co_filename == str(path)
    return copy
