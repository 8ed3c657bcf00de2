"""What Python 3.12 and 3.14 added to annotations, in strings that 3.11 need not parse."""

import contextlib
import inspect
import pickle
import sys
import textwrap

import pytest

import burngen as bg
from burngen import nn
from burngen.errors import DefinitionError, FieldError
from tests.codegen.project import generate_source, imported

HEAD = """\
import dataclasses
from typing import TYPE_CHECKING, Annotated, ClassVar

import burngen as bg
from burngen import Module, Param, module, nn
"""
since_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")
since_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


@pytest.fixture(params=["decorated", "generated"])
def define(request, tmp_path):
    """Import some code as it is, or the copy that `burngen gen` makes of it."""
    with contextlib.ExitStack() as stack:

        def define(code, *, generate=request.param == "generated"):
            path = tmp_path / "new_syntax.py"
            path.write_text(HEAD + textwrap.dedent(code))
            if generate:
                path.write_text(generate_source(path))
            return stack.enter_context(imported(tmp_path, path.stem))

        yield define


def layer():
    return nn.Linear(2, 2, bias=False)


def paths(model):
    """The paths of the parameters, which must also survive a map, a record and a pickle."""
    found = [path for path, _ in model.named_params()]
    zeros = model.map(lambda tensor: tensor * 0)
    restored = pickle.loads(pickle.dumps(zeros)).load_record(model.into_record())
    for path in found:
        assert not zeros.state_dict()[path].any()
        assert (restored.state_dict()[path] == model.state_dict()[path]).all()
    return found


@since_3_12
@pytest.mark.parametrize("base", ["(Module)", ""])
def test_type_parameters(define, base):
    code = define(f"""
        T = int  # The parameter hides this.

        @module
        class Wrap[T]{base}:
            inner: T
            quoted: "list[T]"

        @module
        class Outer[M: nn.Linear](Wrap[M]):
            wrapped: Wrap[nn.Linear]
    """)
    assert paths(code.Wrap(3, ["a"])) == []
    model = code.Outer[nn.Linear](layer(), [layer()], code.Wrap(layer(), []))
    assert paths(model) == ["inner.weight", "quoted.0.weight", "wrapped.inner.weight"]


@since_3_12
def test_a_base_does_not_lend_its_type_parameters(define):
    code = define("""
        @module
        class Wrap[T](Module):
            inner: T

        T = nn.Linear

        @module
        class Net(Wrap[int]):
            head: "T"
    """)
    assert "self.head.visit(visitor)" in bg.source(code.Net)


@since_3_12
def test_type_statements(define):
    code = define("""
        type Layers = list[nn.Linear]
        type Size = int
        type Pair[T] = tuple[T, T]
        type Tree = nn.Linear | list[Tree]
        type Ahead = Later | None

        @module
        class Net(Module):
            type Own = nn.Linear

            layers: Layers
            size: Size
            pair: Pair[nn.Linear]
            tree: Tree
            ahead: Ahead
            own: Own

        @module
        class Later(Module):
            weight: Param
    """)
    later = code.Later(bg.Param([1.0]))
    model = code.Net([layer()], 3, (layer(), layer()), [[layer()]], later, layer())
    assert paths(model) == [
        f"{path}.weight" for path in ("layers.0", "pair.0", "pair.1", "tree.0.0", "ahead", "own")
    ]
    visit = inspect.getsource(code.Net.visit)
    assert "in self.layers:" in visit
    assert "self.own.visit(visitor)" in visit
    assert "size" not in visit
    with pytest.raises(FieldError, match=r"Net\.size"):
        model.size = layer()


@since_3_12
def test_an_alias_in_a_config_may_name_a_later_class(define):
    code = define("""
        type Head = HeadConfig | None

        @bg.config
        class NetConfig(bg.Config):
            head: Head

        @bg.config
        class HeadConfig(bg.Config):
            size: int
    """)
    assert code.NetConfig.from_dict({"head": {"size": 2}}).head == code.HeadConfig(2)


@since_3_14
def test_forward_references_need_no_quotes(define):
    code = define("""
        if TYPE_CHECKING:
            from burngen.nn import Linear
            from burngen import nn as layers

        @module
        class Node(Module):
            registry: ClassVar[dict[str, Later]] = {}

            later: Later
            many: dict[str, list[Later]]
            hidden: Annotated[Linear, "note"]
            dotted: layers.Linear | None
            size: int | Undefined = 1
            next: Node | None = None

        @module
        class Later(Module):
            weight: Param
    """)

    def node(**options):
        later, other = (code.Later(bg.Param([1.0])) for _ in range(2))
        return code.Node(later, {"a": [other]}, layer(), layer(), **options)

    own = [f"{path}.weight" for path in ("later", "many.a.0", "hidden", "dotted")]
    assert paths(node(next=node())) == own + [f"next.{path}" for path in own]
    assert "self.next.visit(visitor)" in bg.source(code.Node)
    assert list(inspect.signature(code.Node).parameters)[:2] == ["later", "many"]


@since_3_14
def test_lazy_annotations_see_the_locals_of_a_function(define):
    code = define("""
        def make():
            Inner = nn.Linear

            @module
            class Net(Module):
                early: Inner
                late: list[Later]

            @module
            class Later(Module):
                inner: Inner

            return Net(Inner(2, 2, bias=False), [Later(Inner(2, 2, bias=False))])
    """)
    model = code.make()
    assert list(model.state_dict()) == ["early.weight", "late.0.inner.weight"]
    assert "self.early.visit(visitor)" in bg.source(model)


@since_3_14
@pytest.mark.parametrize(
    "declaration",
    [
        "Param: int = 0",  # A lazy annotation sees the class's attributes as they end up.
        "def list(self): ...",
        "def nn(self): ...",
    ],
)
def test_a_later_member_that_hides_a_name_loses_no_parameter(define, declaration):
    code = define(f"""
        @module
        class Net(Module):
            weight: Param
            layers: list[nn.Linear]
            {declaration}
    """)
    assert paths(code.Net(bg.Param([1.0]), [layer()])) == ["weight", "layers.0.weight"]


@since_3_14
def test_an_annotation_that_cannot_be_evaluated_loses_no_parameter(define):
    code = define("""
        @module
        class Net(Module):
            first: nn.Missing
            second: nn.Linear[int]
            size: int = 1
    """)
    model = code.Net(layer(), layer())
    assert paths(model) == ["first.weight", "second.weight"]
    assert "size" not in inspect.getsource(code.Net.visit)


@since_3_14
@pytest.mark.parametrize("annotation", ["Param", "Undefined", "list[Undefined] | None"])
def test_a_subclass_with_lazy_fields_must_be_decorated(define, annotation):
    with pytest.raises(DefinitionError, match=r"Wider\.extra is declared without @module"):
        code = f"""
            class Wider(nn.Linear):
                extra: {annotation}

            Wider(2, 2).num_params()
        """
        define(code, generate=False)
