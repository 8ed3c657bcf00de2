"""`@config`: its JSON, its checks, and configs in modules and compiled functions."""

import copy
import dataclasses
import enum
import json
import pickle
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NewType

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burngen as bg
from burngen import nn
from burngen.core.schema import Kind, schema_of
from burngen.errors import DefinitionError, FieldError
from tests.interop.configs import RUN, CosineConfig, Pooling, RunConfig, StepConfig
from tests.support import assert_close

RUN_JSON = {
    "name": 'caf\xe9 "\\\n\U0001f525',
    "seed": 18446744073709551615,
    "lr": 1e-7,
    "shuffle": True,
    "kernel": [3, 5],
    "range": [-1, 2.0],
    "widths": [8, 16],
    "labels": {"0": "cat", "10": "dog"},
    "pooling": "Max",
    "warmup": {"steps": 100},
    "schedules": ["Constant", {"Cosine": {"steps": 7}}, {"Step": {"factor": 0.1}}],
    "clip": None,
    "decay": {"factor": 0.5},
    "heads": 4,
}


@bg.config
class NetConfig:
    d_model: int
    heads: int = 4
    scale: float = 1.0
    sizes: list[int] = bg.field(default_factory=lambda: [1])


def test_the_json_is_burns():
    assert json.dumps(RUN.to_dict()) == json.dumps(RUN_JSON)
    assert RunConfig.from_dict(RUN_JSON) == RUN


def test_a_missing_key_takes_its_default():
    assert NetConfig.from_dict({"d_model": 8}) == NetConfig(8, 4, 1.0, [1])


def test_it_is_a_frozen_hashable_dataclass():
    config = NetConfig(8)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.heads = 2
    assert len({RUN, RunConfig.from_dict(RUN_JSON), dataclasses.replace(RUN, widths=[8])}) == 2
    assert repr(config) == "NetConfig(d_model=8, heads=4, scale=1.0, sizes=[1])"
    assert pickle.loads(pickle.dumps(RUN)) == copy.deepcopy(RUN) == RUN
    assert isinstance(config, bg.Config)


def test_arguments_become_what_a_file_would_give_back():
    sizes = [np.int64(2)]
    config = NetConfig(np.int32(8), scale=2, sizes=sizes)
    sizes.append(3)
    assert repr(config) == "NetConfig(d_model=8, heads=4, scale=2.0, sizes=[2])"
    assert dataclasses.replace(RUN, kernel=[3, 5]).kernel == (3, 5)


@bg.config
class Warmer(CosineConfig):
    floor: float = 0.0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": "1"}, "RunConfig.seed: expected an int, got '1'"),
        ({"widths": [1, bg.Tensor(1)]}, "RunConfig.widths.1: expected an int, got a Tensor"),
        ({"pooling": "Max"}, r"pooling: expected a member of Pooling \(Mean, Max\), got 'Max'"),
        ({"warmup": Warmer(1)}, "warmup: a Warmer would be loaded as a CosineConfig"),
        ({"schedules": [Warmer(1)]}, "schedules.0: a Warmer would be loaded as a CosineConfig"),
    ],
)
def test_the_constructor_refuses_what_would_not_come_back(change, message):
    with pytest.raises(FieldError, match=message):
        dataclasses.replace(RUN, **change)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"haeds": 2}, "haeds: unknown key; did you mean heads?"),
        ({"\x1b[2J": 2}, r"\x1b[2J: unknown key; pass strict=False to ignore it"),
        ({"heads": 2.0}, "heads: expected an int, got 2.0"),
        ({"heads": True}, "heads: expected an int, got True"),
        ({"heads": None}, "heads: expected an int, got None"),
        ({"shuffle": 1}, "shuffle: expected a bool, got 1"),
        ({"lr": "1e-3"}, "lr: expected a float, got '1e-3'"),
        ({"lr": 10**400}, "lr: expected a float, got 1000"),
        ({"kernel": [3]}, "kernel: expected a list of 2 items, got [3]"),
        ({"widths": "12"}, "widths: expected a list, got '12'"),
        ({"labels": {"01": "a"}}, "labels.01: expected an int, got '01'"),
        ({"pooling": 1}, 'pooling: expected one of "Mean", "Max", got 1'),
        ({"warmup": {}}, "warmup.steps: missing, and the field has no default"),
        ({"decay": {"factor": []}}, "decay.factor: expected a float, got []"),
        ({"schedules": [{"Step": {"x": 1}}]}, "schedules.0.Step.x: unknown key"),
        ({"schedules": [{"Step": 1}]}, "schedules.0.Step: expected a StepConfig, got 1"),
        ({"schedules": [{"steps": 1}]}, 'schedules.0: expected one of "Constant" or {"Cosine": '),
    ],
    ids=lambda value: value.partition(":")[0] if isinstance(value, str) else "",
)
def test_a_misfit_names_its_key(change, problem):
    with pytest.raises(bg.LoadingError) as caught:
        RunConfig.from_dict(RUN_JSON | change)
    assert str(caught.value).startswith(f"this dict does not fit RunConfig.\n  {problem}")


def test_every_problem_is_listed_and_strict_false_excuses_only_unknown_keys():
    data = RUN_JSON | {"extra": 1, "warmup": {"steps": 100, "extra": 1}}
    assert RunConfig.from_dict(data, strict=False) == RUN
    with pytest.raises(bg.LoadingError, match=r"(?s)  warmup\.extra: unknown.*  extra: unknown"):
        RunConfig.from_dict(data)
    with pytest.raises(bg.LoadingError, match="heads: expected an int"):
        RunConfig.from_dict(data | {"heads": "4"}, strict=False)


Size = NewType("Size", int)


@bg.config
class Wide:
    size: Annotated[Size, "rows"]
    stride: float | int | tuple[int, int] | None
    choice: Pooling | StepConfig | CosineConfig | None
    grid: Sequence[tuple[float, ...]]
    extra: dict[str, Any]
    next: "Wide | None" = None
    later: "list[Later]" = bg.field(default_factory=list, kw_only=True)


@bg.config
class Later:
    pass


numbers = st.floats(allow_nan=False, allow_infinity=False)
plain = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=3)
wide = st.builds(
    Wide,
    size=st.integers(),
    stride=numbers | st.integers() | st.tuples(st.integers(), st.integers()) | st.none(),
    choice=st.sampled_from([*Pooling, StepConfig(), CosineConfig(1), None]),
    grid=st.lists(st.lists(numbers, max_size=2), max_size=2),
    extra=st.dictionaries(st.text(), plain, max_size=2),
    later=st.just([Later()]),
)


@given(wide, wide)
def test_every_config_comes_back_from_json(outer, inner):
    config = dataclasses.replace(outer, next=inner)
    loaded = Wide.from_dict(json.loads(json.dumps(config.to_dict())))
    assert (repr(loaded), hash(loaded)) == (repr(config), hash(config))


def test_an_integer_stays_one_where_the_union_allows():
    assert repr(Wide(1, 2, None, (), {}).stride) == "2"


def test_super_loses_no_field_of_a_subclass():
    @bg.config
    class Renamed(NetConfig):
        depth: int = 1

        def to_dict(self):
            return {key.upper(): value for key, value in super().to_dict().items()}

        @classmethod
        def from_dict(cls, data, strict=True):
            return super().from_dict({key.lower(): value for key, value in data.items()}, strict)

    @bg.config
    class Outer:
        inner: Renamed

    data = {"inner": {"D_MODEL": 8, "HEADS": 4, "SCALE": 1.0, "SIZES": [1], "DEPTH": 3}}
    assert Outer(Renamed(8, depth=3)).to_dict() == data
    assert Outer.from_dict(data).inner.depth == 3


def test_post_init_runs_on_loading_too():
    @bg.config
    class Checked:
        size: int

        def __post_init__(self):
            if self.size < 0:
                raise ValueError("negative")

    with pytest.raises(ValueError, match="negative"):
        Checked.from_dict({"size": -1})


class Step(enum.Enum):
    Mean = 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x: bg.Tensor", "C.x holds Tensor, which has no form in JSON"),
        ("x: list[set[int]]", r"C.x holds set\[int\], which has no form"),
        ("x: dict[float, int]", "which has no form in JSON"),
        ("x: str | Pooling", "C.x can hold a str or one of .* spell alike"),
        ("x: Step | Pooling", "spell alike"),
        ("x: list[int] | tuple[int, int]", "spell alike"),
        ("x: 'Gone'", "C.x has a type that is not defined"),
        ("load: int", "C.load has the name of a Config method"),
        ("x: list[int] = []", "C.x has a list as its default"),
        ("x: int = 1; y: int", "non-default argument 'y' follows"),
        ("x: int = bg.field(default=1, init=False)", "C.x would not come back from JSON"),
        ("x: dataclasses.InitVar[int]", "C.x would not come back from JSON"),
        ("x: int = bg.field(burn=False)", "only a module's field"),
        ("x = bg.field(default=1)", "C.x has no annotation"),
    ],
)
def test_mistakes_in_the_class(body, message):
    with pytest.raises(DefinitionError, match=message):
        exec(f"@bg.config\nclass C: {body}\nC(1)", dict(globals()))


def test_no_field_or_default_is_silently_left_out():
    class Undecorated(NetConfig):
        depth: int = 1

    class Plain(NetConfig):
        pass

    with pytest.raises(DefinitionError, match="Put @config above class Undecorated"):
        Undecorated(8)
    with pytest.raises(DefinitionError, match=r"Undecorated\.depth is declared without @config"):
        bg.config(type("Child", (Undecorated,), {}))
    with pytest.raises(DefinitionError, match=r"Small\.heads has no annotation"):
        bg.config(type("Small", (NetConfig,), {"heads": 1}))
    with pytest.raises(DefinitionError, match="Remove @dataclass"):
        bg.config(dataclasses.make_dataclass("Twice", ["x"]))
    assert Plain.from_dict({"d_model": 8}) == Plain(8)


@bg.module
class Net(bg.Module):
    config: NetConfig
    head: nn.Linear
    choice: Literal["a"] | StepConfig = "a"

    def forward(self, x):
        return self.head(x) * self.config.scale


def test_a_config_is_a_modules_constant(backend, tmp_path):
    assert [one.kind for one in schema_of(Net).fields] == [Kind.CONSTANT, Kind.CHILD, Kind.CONSTANT]
    model, x = Net(NetConfig(2, scale=3), nn.Linear(2, 2)), bg.Tensor.ones((1, 2))
    assert model.load_file(model.save_file(tmp_path / "net.mpk")).map(abs).config is model.config
    compiled = bg.jit(lambda model, x: model(x))
    assert_close(compiled(model, x), model.head(x) * 3)
    assert_close(compiled(Net(NetConfig(2, scale=5), model.head), x), model.head(x) * 5)


def test_equal_configs_share_a_compiled_program(capsys):
    jax = pytest.importorskip("jax")

    @bg.jit
    def step(x, config):
        print("traced")
        return x * config.scale * sum(config.sizes)

    configs = [NetConfig(1, scale=2), NetConfig.from_dict({"d_model": 1, "scale": 2.0})]
    configs.append(NetConfig(1, sizes=[1, 2]))
    with bg.use_backend("jax"):
        assert [step(bg.Tensor(1.0), config).item() for config in configs] == [2.0, 2.0, 3.0]
    assert capsys.readouterr().out.count("traced") == 2
    assert jax.jit(lambda x, c: x * c.scale, static_argnums=1)(1.0, configs[0]) == 2.0
