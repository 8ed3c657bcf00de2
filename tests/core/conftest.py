import importlib.util
import sys

import pytest

from tests.core import zoo as decorated


@pytest.fixture(scope="session", params=["decorated", "generated"])
def zoo(request, tmp_path_factory):
    """The test classes as `@module` makes them, and as `burngen gen` writes them."""
    if request.param == "decorated":
        return decorated
    from pathlib import Path

    from burngen.derive.static import generate_source

    path = tmp_path_factory.mktemp("generated") / "generated_zoo.py"
    path.write_text(generate_source(Path(decorated.__file__)), encoding="utf-8")
    spec = importlib.util.spec_from_file_location("generated_zoo", path)
    sys.modules[spec.name] = generated = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generated)
    assert generated.Leaf.visit.__code__.co_filename == str(path)
    return generated
