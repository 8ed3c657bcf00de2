"""Imports point one way, and nothing heavy is imported before it is used."""

import ast
import sys
import tomllib

import pytest

from tests.codegen.project import ROOT, python

# Each may import from those below it, and not from those beside it.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"transforms"},
    {"nn", "optim"},
    {"derive"},
    {"runtime"},
    {"core"},
    {"record"},
    {"tensor"},
    {"backend"},
    {"errors", "_version"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
HEAVY = {"cbor2", "jax", "jinja2", "libcst", "ml_dtypes", "msgpack", "rich", "safetensors"}


@pytest.fixture(scope="module")
def imports():
    """The place, the part of burngen it is in, and the dotted name, for every import."""
    found = []
    for path in sorted((ROOT / "burngen").rglob("*.py")):
        part = path.relative_to(ROOT / "burngen").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                place = f"{path.relative_to(ROOT)}:{node.lineno}"
                assert not getattr(node, "level", 0), f"{place}: a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(place, part, (prefix + one.name).split(".")) for one in node.names]
    return found


def test_imports_point_down(imports):
    inner = [(place, part, name[1:]) for place, part, name in imports if name[0] == "burngen"]
    # A name that is no part of the package comes from its top level.
    upward = [
        place
        for place, part, name in inner
        if name[:1] != [part] and DEPTH.get("".join(name[:1]), 0) <= DEPTH[part]
    ]
    assert inner
    assert upward == []


def test_layers_and_optimizers_import_no_jax(imports):
    assert [at for at, part, name in imports if part in ("nn", "optim") and name[0] == "jax"] == []


def test_every_import_is_a_declared_dependency(imports):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["jax"]]
    known = {line.partition(">=")[0] for line in wanted} | {"burngen"}
    known |= {"annotationlib", "typing_extensions"}  # For Python 3.14, and for type checkers.
    assert {name[0] for _, _, name in imports} - known - sys.stdlib_module_names == set()


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("", set()),
        ("bg.Tensor([1.0]).exp()", set()),
        (
            "layer = nn.Linear(2, 3); loss = bg.jit(layer)(bg.Tensor.ones((1, 2))).sum()\n"
            "optim.Adam(0.1).step(layer, optim.GradientsParams.from_grads(loss.backward(), layer))",
            set(),
        ),
        ("m = nn.Linear(2, 3); m = m.load_file(m.save_file('m.safetensors'))", set()),
        ("m = nn.Linear(2, 3); m = m.load_file(m.save_file('m.mpk'))", {"msgpack"}),
        ("@bg.module\nclass Net:\n    weight: bg.Param", {"jinja2"}),
    ],
    ids=["import", "tensor", "train", "safetensors", "mpk", "define"],
)
def test_only_what_is_used_is_imported(code, needed, tmp_path, monkeypatch):
    monkeypatch.delenv("BURNGEN_BACKEND", raising=False)
    start = "import sys, burngen as bg; from burngen import nn, optim, record"
    result = python("-c", f"{start}\n{code}\nprint(*sys.modules)", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert HEAVY.intersection(result.stdout.split()) == needed
