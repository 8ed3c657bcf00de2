"""The reader of source files agrees with the decorator, and is never wrong where it can't know."""

import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burngen as bg
from burngen.core.schema import schema_of
from burngen.static.reader import Reader
from tests.codegen.corpus import CASES, LIBRARY, NEW_SYNTAX, NEW_SYNTAX_KINDS, PRELUDE
from tests.codegen.project import HEAD, NET, ROOT, Project, burngen, imported

FUTURE = "from __future__ import annotations\n"


def kinds(schema):
    return [field.kind.name for field in schema.fields]


def static_kinds(path):
    reader = Reader([path])
    (cls,) = [one for one in reader.derived_in(reader.open(path)) if one.name == "Net"]
    return kinds(reader.schema(cls))


@pytest.mark.parametrize("future", ["", FUTURE], ids=["eager", "postponed"])
@pytest.mark.parametrize("case", CASES)
def test_source_decorator_and_copy_agree(project, case, future):
    body, expected = CASES[case]
    project.write(LIBRARY | {"model.py": future + PRELUDE + textwrap.dedent(body)})
    with imported(project.root, "model") as model:
        assert kinds(schema_of(model.Net)) == expected.split()
        source = bg.source(model.Net)
    assert burngen("show", "model.py:Net") == (0, source, "")
    project.gen("model.py", *(["lib"] if "lib" in body else []))
    with imported(project.root / "generated", "model") as copy:
        assert kinds(schema_of(copy.Net)) == expected.split()
        assert bg.source(copy.Net) == source
        assert copy.Net.into_record.__wrapped__.__code__.co_filename == copy.__file__


def test_type_parameters_and_type_statements(project):
    project.write({"model.py": PRELUDE + textwrap.dedent(NEW_SYNTAX)})
    assert static_kinds(project.root / "model.py") == NEW_SYNTAX_KINDS.split()
    project.gen("model.py")
    if sys.version_info >= (3, 12):
        for folder in (project.root, project.root / "generated"):
            with imported(folder, "model") as model:
                assert burngen("show", "model.py:Net").out == bg.source(model.Net)


@pytest.mark.parametrize(
    "definition",
    [
        "Item = eval('Param')",
        "Item = int\nif len(__name__):\n    Item = Param",
        "Item = int\nfor Item in [Param]:\n    pass",
        "Item = int\nItem, _ = Param, 0",
        "Item = int\nmatch Param:\n    case Item:\n        pass",
        "Item = int\n(Item := Param)",
        "Item = int\nif Item := Param:\n    pass",
        "Item = int\ndef change():\n    global Item\n    Item = Param\nchange()",
        "import enum\n@(lambda cls: Param)\nclass Item(enum.Enum):\n    pass",
        "try:\n    from absent import Item\nexcept ImportError:\n    Item = Param",
    ],
)
def test_a_type_in_doubt_is_decided_at_run_time(project, definition):
    project.write({"model.py": f"{HEAD}{definition}\n@module\nclass Net:\n    item: Item\n"})
    assert static_kinds(project.root / "model.py") == ["NESTED"]
    project.gen("model.py")
    with imported(project.root / "generated", "model") as copy:
        assert copy.Net(bg.Param([1.0, 2.0])).num_params() == 2


def test_a_constant_of_a_type_in_doubt(project):
    body = "import http, burngen\n@module\nclass Net:\n"
    body += "    status: http.HTTPStatus = burngen.field(constant=True)\n"
    project.write({"model.py": HEAD + body})
    project.gen("model.py")
    with imported(project.root / "generated", "model") as copy:
        assert copy.Net(copy.http.HTTPStatus.OK).map(abs).status == 200


def test_a_class_may_name_itself_without_quotes(project):
    project.write({"model.py": f"{HEAD}@module\nclass Net:\n    next: Net | None\n"})
    assert static_kinds(project.root / "model.py") == ["OPTIONAL"]


def test_a_star_import_that_cannot_be_read_may_hide_any_name(project):
    body = "Item = int\nfrom absent import *\n@module\nclass Net:\n    item: Item\n    size: int\n"
    project.write({"model.py": HEAD + body})
    assert static_kinds(project.root / "model.py") == ["NESTED", "CONSTANT"]


@pytest.mark.parametrize(
    ("base", "user", "statement"),
    [
        ("src/app/base.py", "scripts/train.py", "from app.base import Net as Base"),
        ("app/base.py", "app/parts/head.py", "from app.base import Net as Base"),
        ("x/app/base.py", "x/app/parts/head.py", "from app.base import Net as Base"),
        ("app/base.py", "app/parts/head.py", "from ..base import Net as Base"),
        ("installed/app/base.py", "train.py", "from app.base import Net as Base"),
        ("scripts/code.py", "scripts/train.py", "from code import Net as Base"),
    ],
)
def test_a_base_is_found_in_each_layout(project, monkeypatch, base, user, statement):
    monkeypatch.syspath_prepend(project.root / "installed")
    subclass = f"{HEAD}{statement}\n@module\nclass Net(Base):\n    size: int\n"
    project.write({"pyproject.toml": "", base: NET, user: subclass})
    assert static_kinds(project.root / user) == ["CHILD", "CONSTANT"]


def test_a_long_chain_of_bases(project):
    chain = (f"class C{n + 1}(C{n}): pass\n" for n in range(400))
    text = f"{NET}C0 = Net\n{''.join(chain)}@module\nclass Last(C400):\n    child: C400\n"
    project.write({"model.py": text})
    shown = burngen("show", "model.py:Last", "--method", "Record").out
    assert shown.splitlines()[1:] == ["    weight: _bg.Child", "    child: _bg.Child"]


def test_every_built_in_layer():
    reader = Reader([ROOT / "burngen" / "nn"])
    read = {}
    for path in sorted((ROOT / "burngen" / "nn").glob("*.py")):
        read |= {cls.name: reader.schema(cls) for cls in reader.derived_in(reader.open(path))}
    layers = [getattr(bg.nn, name) for name in bg.nn.__all__]
    layers = [layer for layer in layers if "__burngen__" in getattr(layer, "__dict__", ())]
    assert len(layers) > 20
    for layer in layers:
        live, static = schema_of(layer), read[layer.__name__]
        assert (list(static.by_name), kinds(static)) == (list(live.by_name), kinds(live))
        assert static.custom == live.custom
    assert burngen("show", ROOT / "burngen/nn/linear.py:Linear").out == bg.source(bg.nn.Linear)


LEAVES = "Param RunningState Tensor Leaf Mode int str Any T Param[Tensor] Literal[1] Alias".split()  # noqa: SIM905
FORMS = [
    "list[{}]",
    "List[{}]",
    "Optional[{}]",
    "Union[{}, Leaf]",
    "Union[int, {}]",
    "tuple[{}, ...]",
    "tuple[{}, int]",
    "dict[str, {}]",
    "Sequence[{}]",
    "Annotated[{}, 0]",
    "Param[{}]",
]
annotations = st.recursive(
    st.sampled_from([*LEAVES, "'Later'", "'Net'"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner) | inner.map(repr),
    max_leaves=4,
)
bodies = st.dictionaries(st.sampled_from("abcdefg"), annotations, min_size=1)


@settings(max_examples=30)
@given(st.sampled_from(["", FUTURE]), annotations, bodies, bodies)
def test_random_classes(tmp_path_factory, future, alias, base, own):
    def fields(body):
        return "".join(f"    {name}: {hint}\n" for name, hint in body.items())

    project = Project(tmp_path_factory.mktemp("random"))
    text = (
        f"{future}{PRELUDE}Alias = Leaf\nAlias = {alias}\n@module\nclass Base:\n{fields(base)}"
        f"@module\nclass Net(Base):\n{fields(own)}class Later(Leaf): pass\n"
    )
    project.write({"model.py": text})
    with imported(project.root, "model") as model:
        assert burngen("show", f"{model.__file__}:Net").out == bg.source(model.Net)
