"""What a compiled function reads without being passed it never goes stale."""

import abc
import argparse
import array
import collections
import contextlib
import contextvars
import copy
import dataclasses
import datetime
import functools
import importlib
import operator
import os
import random
import sys
import threading
import time
import typing
import warnings
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Tensor, nn, optim
from burngen.errors import TraceError
from burngen.transforms.program import Program
from burngen.transforms.watch import reader
from burngen.transforms.watch.closure import Watch
from tests.core import zoo
from tests.core.helpers import ids, leaf
from tests.transforms.models import counted

pytestmark = pytest.mark.usefixtures("jax")
FACTOR = 2.0


@pytest.fixture
def unknown_python(monkeypatch):
    monkeypatch.setattr(reader, "KNOWN_PYTHON", False)
    reader.uses_of.cache_clear()
    with warnings.catch_warnings(action="ignore", category=bg.BurngenWarning):
        yield
    reader.uses_of.cache_clear()


@bg.module
class Scaled(bg.Module):
    def forward(self, x):
        return x * FACTOR


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: float


def through_a_helper():
    def scale(x, config):
        return x * config.factor

    config = SimpleNamespace(factor=2.0)
    return lambda x: scale(x, config), lambda: setattr(config, "factor", 3.0)


def through_a_class_and_a_property():
    class Base:
        base = 2.0

    class Config(Base):
        factor = property(lambda self: self.base)

    config = Config()
    return lambda x: x * config.factor, lambda: setattr(Base, "base", 3.0)


def through_a_class_method():
    class Config:
        factor = 2.0

        @classmethod
        def scale(cls, x):
            return x * cls.factor

    return lambda x: Config.scale(x), lambda: setattr(Config, "factor", 3.0)


def through_a_slot():
    config = Slotted(2.0)
    return lambda x: x * config.factor, lambda: setattr(config, "factor", 3.0)


def through_getattr():
    config = SimpleNamespace(factor=2.0)
    return lambda x: x * getattr(config, "factor", 1), lambda: setattr(config, "factor", 3.0)


def in_an_array():
    array = np.full(1, 2.0)
    return lambda x: x * array.item(), lambda: array.fill(3)


def in_a_large_array():
    array = np.full(100_000, 2.0)
    return lambda x: x * array[0].item(), lambda: array.fill(3)


def in_a_long_list():
    items = [2.0] * 100
    return lambda x: x * items[70], lambda: items.__setitem__(70, 3.0)


def in_a_set():
    names = {"a", "b"}
    return lambda x: x * len(names), lambda: names.add("c")


def in_one_element_of_a_large_array():
    table = np.zeros((300, 400), np.float32)[:, ::2]
    return lambda x: x * (2 + table.max().item()), lambda: table.__setitem__((299, 199), 1)


def deep_in_a_long_list():
    rows = [[2.0] for _ in range(5000)]
    return lambda x: x * max(row[0] for row in rows), lambda: rows[4321].insert(0, 3.0)


def in_an_array_of_objects():
    boxes = np.array([{"factor": 2.0}], object)
    return lambda x: x * boxes[0]["factor"], lambda: boxes[0].update(factor=3.0)


def through_formatting_in_a_helper():
    config = Slotted(2.0)
    return lambda x: x * (lambda box: int(f"{box}"[-4]))(config), lambda: config.__init__(3.0)


def through_a_method_with_a_computed_name():
    class Scaler:
        def scale(self, x):
            return x * table["factor"]

    scaler, table, name = Scaler(), {"factor": 2.0}, "SCALE".lower()
    return lambda x: getattr(scaler, name)(x), lambda: table.update(factor=3.0)


def through_a_method_that_is_added_later():
    class Base:
        def factor(self):
            return 2.0

    class Scaler(Base):
        pass

    scalers = [Scaler()]
    return lambda x: x * max(scalers).factor(), lambda: setattr(Scaler, "factor", lambda _: 3.0)


def through_a_transform_of_jax():
    import jax

    config = {"factor": 2.0}
    scale = jax.vmap(lambda row: row * config["factor"])
    return lambda x: Tensor(scale(x.array[None])[0]), lambda: config.update(factor=3.0)


def through_a_context_manager():
    config = {"factor": 2.0}

    @contextlib.contextmanager
    def factor():
        yield config["factor"]

    def scale(x):
        with factor() as by:
            return x * by

    return scale, lambda: config.update(factor=3.0)


def through_a_class_attribute_that_appears_later():
    @bg.module
    class Net(bg.Module):
        def forward(self, x):
            return x * getattr(self, "FACTOR".lower(), 2.0)

    return Net(), lambda: setattr(Net, "factor", 3.0)


def through_a_constructor_that_a_class_method_calls():
    class Box:
        def __init__(self):
            self.factor = table["factor"]

        @classmethod
        def make(cls):
            return cls()

    table = {"factor": 2.0}
    box = Box()
    return lambda x: x * box.make().factor, lambda: table.update(factor=3.0)


def through_a_property_in_a_pattern():
    table = {"factor": 2.0}
    members = {"k": property(lambda _: table["factor"])}
    box = (kind := dataclasses.make_dataclass("Box", [], namespace=members))()

    def scale(x):
        match box:
            case kind(k=factor):
                return x * factor

    return scale, lambda: table.update(factor=3.0)


def through_a_new_class():
    two, three = (type("Box", (), {"get": lambda _, n=n: n}) for n in (2.0, 3.0))
    box = two()
    return lambda x: x * box.get(), lambda: setattr(box, "__class__", three)


def through_a_format_string():
    box = type("Box", (), {"_factor": 2})
    text = "{0._factor}"
    return lambda x: x * int(text.format(box)), lambda: setattr(box, "_factor", 3)


def through_subclasses_of_a_list_and_a_number():
    table = {"a": 1.0, "b": 2.0}
    alias = type("Items", (list,), {"a": lambda _: table["a"]})[int]
    number = type("Number", (np.float64,), {"b": lambda _: table["b"]})(1)
    return lambda x: x * alias().a() * max([number]).b(), lambda: table.update(a=0.5, b=6.0)


def through_a_registered_class():
    base, box = abc.ABCMeta("Base", (), {"__module__": __name__}), Counter()
    return lambda x: x * (2 + isinstance(box, base)), lambda: base.register(Counter)


def through_a_length():
    data = [[0], [0]]
    return lambda x: x * len(data), lambda: data.append([0])


def through_a_keyword_default():
    def scale(x, *, by=2.0):
        return x * by

    return scale, lambda: scale.__kwdefaults__.update(by=3.0)


def through_the_shape_of_an_array():
    table = np.zeros((2, 3))
    return lambda x: x * table.shape[0], lambda: table.resize((3, 2), refcheck=False)


def scaled(x, factor=2.0):
    return x * factor


def through_vars():
    config = argparse.Namespace(factor=2.0)
    return lambda x: scaled(x, **vars(config)), lambda: setattr(config, "factor", 3.0)


def through_a_new_attribute():
    config = argparse.Namespace()
    return lambda x: x * sum(config.__dict__.values(), 2), lambda: setattr(config, "extra", 1)


def through_asdict():
    outer = dataclasses.make_dataclass("Outer", ["inner"])(Slotted(2.0))

    def scale(x):
        return scaled(x, **dataclasses.asdict(outer)["inner"])

    return scale, lambda: setattr(outer.inner, "factor", 3.0)


def through_special_methods():
    class Config:
        def __getattr__(self, name):
            return table[name]

    class Factor:
        def __init__(self):
            self.value = config.size

        def __float__(self):
            return self.value

    config, table = Config(), {"size": 2.0}
    return lambda x: x * float(Factor()), lambda: table.update(size=3.0)


def through_a_user_dict():
    config = collections.UserDict(factor=2.0)
    return lambda x: x * config["factor"], lambda: config.update(factor=3.0)


def through_a_chain_of_maps():
    config = collections.ChainMap({}, MappingProxyType(table := {"factor": 2.0}))
    return lambda x: x * config["factor"], lambda: table.update(factor=3.0)


def through_a_thread_local():
    config = threading.local()
    config.factor = 2.0
    return lambda x: x * config.factor, lambda: setattr(config, "factor", 3.0)


def through_a_function_attribute():
    def scale(x):
        return x * scale.factor

    scale.factor = 2.0
    return scale, lambda: setattr(scale, "factor", 3.0)


def through_a_primitive():
    config = {"factor": 2.0}
    scale = bg.primitive(lambda x: x * config["factor"])
    return scale, lambda: config.update(factor=3.0)


def through_a_gradient_rule():
    config, same = {"factor": 2.0}, bg.primitive(lambda x: x)
    same.vjp(lambda grad, out, x: grad * config["factor"])

    def gradient(x):
        x = x.require_grad()
        return x.grad(same(x).backward())

    return gradient, lambda: config.update(factor=3.0)


def through_a_partial_in_a_module():
    config = {"factor": 2.0}
    layers = nn.Sequential(functools.partial(lambda x, key: x * config[key], key="factor"))
    return layers, lambda: config.update(factor=3.0)


def through_a_match():
    config = Slotted(2.0)

    def scale(x):
        match config:
            case Slotted(factor=factor):
                return x * factor

    return scale, lambda: setattr(config, "factor", 3.0)


def through_hasattr():
    config = SimpleNamespace()
    return lambda x: x * (2 + hasattr(config, "more")), lambda: setattr(config, "more", None)


def through_a_comparison():
    config, default = Slotted(2.0), Slotted(2.0)
    return lambda x: x * (2 + (config != default)), lambda: setattr(config, "factor", 3.0)


def through_a_pytree():
    import jax

    config = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Tree", ["a"]))(2.0)
    return lambda x: x * jax.tree.leaves(config)[0], lambda: setattr(config, "a", 3.0)


def through_a_computed_name():
    config, name = type("Config", (), {"factor": 2.0}), "FACTOR".lower()
    return lambda x: x * getattr(config, name), lambda: setattr(config, name, 3.0)


def through_a_mapper():
    config = {"factor": 2.0}

    class Scale(bg.ModuleMapper):
        def map_float(self, id, tensor):
            return tensor * config["factor"]

    model = leaf(zoo, 1)
    return lambda x: model.map(Scale())(x), lambda: config.update(factor=3.0)


def through_a_compiled_helper():
    config = {"factor": 2.0}
    helper = bg.jit(lambda x: x * config["factor"])
    helper(Tensor(0.0))
    return lambda x: helper(x), lambda: config.update(factor=3.0)


def through_a_cached_object():
    config = functools.cache(lambda: Slotted(2.0))
    config()  # A trace that fills the cache is followed by one more.
    return lambda x: x * config().factor, lambda: setattr(config(), "factor", 3.0)


def in_the_order_of_a_dict():
    table = {"a": 2.0, "b": 3.0}
    return lambda x: x * next(iter(table.values())), lambda: table.update(a=table.pop("a"))


def in_a_dict_in_a_deque():
    queue = collections.deque([{"factor": 2.0}])
    return lambda x: x * queue[0]["factor"], lambda: queue[0].update(factor=3.0)


def in_a_frozen_object_in_a_list():
    frozen = dataclasses.make_dataclass("Frozen", ["sizes"], frozen=True, slots=True)([2.0])
    items = [frozen]
    return lambda x: x * max(items).sizes[0], lambda: frozen.sizes.insert(0, 3.0)


def in_a_buffer():
    numbers = array.array("f", [2])
    return lambda x: x * numbers[0], lambda: numbers.insert(0, 3)


def far_into_a_long_list():
    items = [2.0] * 5000
    return lambda x: x * items[4000], lambda: items.__setitem__(4000, 3.0)


def in_reloaded_code():
    def scale(x):
        return x * 2

    return scale, lambda: setattr(scale, "__code__", (lambda x: x * 3).__code__)


def in_reloaded_defaults():
    def scale(x, factor=2.0):
        return x * factor

    return scale, lambda: setattr(scale, "__defaults__", (3.0,))


CASES = [
    x for name, x in globals().items() if name.startswith(("through_", "in_", "far_", "deep_"))
]


@pytest.mark.parametrize("known_python", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_plain_value_that_changes_is_seen(case, known_python, request):
    if not known_python:
        request.getfixturevalue("unknown_python")
    function, change = case()
    (compiled, traces), x = counted(function), Tensor(1.0)
    assert [compiled(x).item(), compiled(x).item()] == [2, 2]
    change()
    assert [compiled(x).item(), compiled(x).item()] == [3, 3]
    assert len(traces) == (2 if known_python else 4)  # There `traces` counts as read.


@pytest.mark.parametrize("callee", [Scaled(), lambda x: x * FACTOR], ids=["module", "function"])
def test_a_global_that_an_argument_reads_is_seen(callee, monkeypatch):
    compiled, x = bg.jit(lambda callee, x: callee(x)), Tensor(1.0)
    assert compiled(callee, x).item() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert compiled(callee, x).item() == 3


@pytest.mark.skipif(sys.version_info < (3, 15), reason="frozendict needs Python 3.15")
def test_a_change_inside_a_frozendict_is_seen():
    config = eval("frozendict(scale=[2.0])")
    compiled = bg.jit(lambda x: x * config["scale"][0])
    for config["scale"][0] in (2, 3):
        assert compiled(Tensor(1.0)).item() == config["scale"][0]


def test_a_method_that_is_put_on_a_class_of_burngens_is_followed(monkeypatch):
    compiled, layer, x = bg.jit(lambda layer, x: layer(x)), nn.Relu(), Tensor(1.0)
    assert compiled(layer, x).item() == 1
    monkeypatch.setattr(Tensor, "scaled", lambda self: self * FACTOR, raising=False)
    monkeypatch.setattr(nn.Relu, "forward", lambda self, x: x.scaled())
    assert compiled(layer, x).item() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert compiled(layer, x).item() == 3


class Name(str):
    pass


@pytest.mark.parametrize(
    "use, values",
    [
        (lambda op: op(2, 5), [operator.add, operator.mul, min, max]),
        (lambda op: op(2), [functools.partial(op, 5) for op in (operator.add, operator.mul)]),
        (len, [Name("a"), Name("bc")]),
        (sum, [bytearray([1]), bytearray([2]), array.array("i", [3]), array.array("i", [4])]),
    ],
)
def test_static_arguments_that_hide_their_contents_are_told_apart(use, values):
    compiled = bg.jit(lambda x, value: x * use(value))
    assert [compiled(Tensor(1), value).item() for value in values] == list(map(use, values))


@pytest.mark.parametrize("decorate", [lambda cls: cls, dataclasses.dataclass(eq=False)])
def test_equal_arguments_are_told_apart_where_their_identity_matters(decorate):
    task = decorate(type("Task", (), {}))
    a, b = task(), task()
    weights = {a: 2, b: 3}
    compiled = bg.jit(lambda x, task: x * weights.get(task, 7))
    assert [compiled(Tensor(1), one).item() for one in (a, b, task(), a)] == [2, 3, 7, 2]


def test_a_reloaded_method_of_an_argument_is_seen(monkeypatch):
    compiled, x = bg.jit(lambda model, x: model(x)), Tensor(1.0)
    assert compiled(Scaled(), x).item() == 2
    monkeypatch.setattr(Scaled.forward, "__code__", (lambda self, x: x + 5).__code__)
    assert compiled(Scaled(), x).item() == 6


def test_the_methods_of_any_argument_are_followed(monkeypatch):
    class Batch(typing.NamedTuple):
        x: Tensor

        def scaled(self):
            return self.x * FACTOR

    compiled = bg.jit(lambda batch: batch.scaled())
    assert compiled(Batch(Tensor(1.0))).item() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert compiled(Batch(Tensor(1.0))).item() == 3


def test_what_a_pytree_keeps_aside_is_compared_by_value(jax):
    class Box:
        def __init__(self, x, config):
            self.x, self.config = x, config

    jax.tree_util.register_pytree_node(Box, lambda b: ([b.x], b.config), lambda c, xs: Box(*xs, c))
    compiled, box = bg.jit(lambda box: box.x * box.config.factor), Box(Tensor(1.0), Counter())
    for box.config.factor in (2, 3):
        assert compiled(box).item() == box.config.factor


@pytest.mark.parametrize(
    "body",
    [
        "from shop.settings import FACTOR as factor",
        "from .settings import FACTOR as factor",
        "from . import settings; factor = settings.FACTOR",
        "import shop.settings; factor = shop.settings.FACTOR",
        "import math, shop.settings as s; factor = math.fabs(s.FACTOR)",
    ],
)
def test_what_the_function_imports_is_seen(body, tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "settings.py").write_text("FACTOR = 2.0")
    monkeypatch.syspath_prepend(tmp_path)
    space = {"__name__": "shop.steps", "__package__": "shop"}
    exec(f"def scale(x): {body}; return x * factor", space)
    try:
        compiled, traces = counted(space["scale"])
        assert [compiled(Tensor(1.0)).item() for _ in range(4)] == [2] * 4 and len(traces) <= 2
        sys.modules["shop.settings"].FACTOR = 3.0
        assert compiled(Tensor(1.0)).item() == 3
    finally:
        del sys.modules["shop"], sys.modules["shop.settings"]


@pytest.mark.parametrize(
    "body, expected",
    [
        ("if not count:\n  count = 1\n  return x * 0", [0, 1, 1, 1]),
        ("if not table['n']:\n  table['n'] = 1\n  return x * 0", [0, 1, 1, 1]),
        ("if counter.count:\n  counter.count = 0\n  return -x\n counter.count = 1", [1, -1, 1, -1]),
        ("try:\n  table['k'] += 1\n except KeyError:\n  table['k'] = 0\n  x = -x", [-1, 1, 1, 1]),
        ("while not log:\n  log.append(1)\n  x = -x", [-1, 1, 1, 1]),
    ],
)
def test_a_flag_that_is_read_and_then_set_takes_effect(body, expected):
    (compiled, _), _ = with_tallies(f"{body}\n return x")
    assert [compiled(Tensor(1.0)).item() for _ in range(4)] == expected


def test_repeated_compilation_names_the_closed_over_value():
    (compiled, _), _ = with_tallies("table['n'] += 1; return x * table['n']")
    with pytest.warns(bg.BurngenWarning, match=r"8 times: `table`, which it closes over, keeps"):
        for _ in range(8):
            compiled(Tensor(1.0))


UNSEEN = """
import contextvars, datetime, itertools, os, pathlib, queue, random, time, weakref
import burngen as bg, numpy as np

def put(n):
    global number
    bg.save_checkpoint(folder / 'run.ckpt', n=n)
    number = os.environ["TEST_NUMBER"] = table["a"] = Box.number = str(n)
    variable.set(n), events.put(n), file.write_text(number), np.save(file.with_suffix(".npy"), n)
class Box: pass
table, variable, events, file = {}, contextvars.ContextVar("n"), queue.Queue(), folder / "n.txt"
counter, view, reference = itertools.count(1), table.values(), weakref.ref(Box)
batches, array_file = {"next": (n for n in range(1, 9))}, str(file.with_suffix(".npy"))
"""


@pytest.mark.parametrize(
    "expression, place",
    [
        ("globals()['number']", "globals"),
        ("eval('number')", "eval"),
        ("next(counter)", "counter"),
        ("next(batches['next'])", "batches['next']"),
        ("variable.get()", "variable"),
        ("events.qsize()", "events"),
        ("max(view)", "view"),
        ("reference().number", "reference"),
        ("os.getenv('TEST_NUMBER')", "os.getenv"),
        ("os.environ['TEST_NUMBER']", "os.environ"),
        ("(lambda path: path.read_text())(file)", "Path.read_text"),
        ("np.load(array_file)", "np.load"),
        ("bg.read_checkpoint(folder / 'run.ckpt')['n']", "bg.read_checkpoint"),
        ("put.__globals__['number']", None),
    ],
)
def test_what_cannot_be_seen_into_is_right_with_one_warning(
    expression, place, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEST_NUMBER", "0")
    exec(UNSEEN, space := {"__name__": __name__, "folder": tmp_path})
    compiled = bg.jit(eval(f"lambda x: x * int({expression})", space))
    with pytest.warns(bg.BurngenWarning, match="cannot see into. So every call traces") as seen:
        assert [space["put"](n) or compiled(Tensor(1.0)).item() for n in (1, 2, 3)] == [1, 2, 3]
    [warning] = seen
    assert warning.filename == __file__ and (not place or f"uses `{place}`" in str(warning.message))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: random.SystemRandom().random(),
        lambda: random.Random().random(),
        lambda: time.perf_counter_ns() % 10**7,
        lambda: datetime.datetime.now().microsecond,
        lambda xp=np: (lambda module: module.random.default_rng().random())(xp),
    ],
)
def test_fresh_noise_and_the_clock_differ_from_call_to_call(draw):
    compiled = bg.jit(lambda x: x * draw())
    with pytest.warns(bg.BurngenWarning) as seen:
        assert len({compiled(Tensor(1.0)).item() for _ in range(9)}) == 9
    assert len(seen) == 1


@pytest.mark.filterwarnings("ignore::burngen.errors.BurngenWarning")
@pytest.mark.parametrize(
    "body",
    [
        "x * n",
        "x.exp().log() * 2 if n == 2 else x.abs() * 3",
        "x * Tensor(np.eye(1, 5000, 2500) * n).sum()",
        "Tensor(jax.lax.fori_loop(0, 1, lambda _, y: y * n, x.array))",
        "Tensor(jax.pure_callback(lambda: np.float32(n), jax.typeof(x.array)))",
        "Tensor((x.array * (kept.fill(n) or kept)).max())",
        "n",
    ],
)
def test_a_new_trace_is_compiled_only_if_it_differs(body, jax, monkeypatch):
    space = {"np": np, "os": os, "jax": jax, "Tensor": Tensor, "kept": np.zeros(64, "float32")}
    exec(f"def f(x):\n n = int(os.getenv('TEST_NUMBER'))\n return {body}", space)
    compiled, programs = bg.jit(space["f"]), []
    run = Program.run
    monkeypatch.setattr(Program, "run", lambda p, *args: programs.append(p._run) or run(p, *args))
    for number in (2, 2, 3):
        monkeypatch.setenv("TEST_NUMBER", str(number))
        assert float(compiled(Tensor(1.0))) == pytest.approx(number)
    assert (programs[0] is programs[1]) == ("callback" not in body)


@pytest.mark.parametrize(
    "name", ["burngen.nn", "burngen.nn.functional", "burngen.xp", "jax.nn", "jax.numpy", "math"]
)
def test_every_function_of_a_pure_library_is_on_the_fast_path(name):
    module = importlib.import_module(name)
    functions = [eval(f"lambda: m.{key}", {"m": module}) for key in dir(module) if key[0] != "_"]
    unseen = {Watch(function, "f").unseen for function in functions}
    assert unseen == ({None, "`m.load` in `<lambda>`"} if name == "jax.numpy" else {None})


@pytest.mark.parametrize("file", ["fast.so", "site-packages/fast.py", "dist-packages/fast.py"])
def test_a_library_that_is_not_known_to_be_pure_is_run_on_every_call(file, monkeypatch, tmp_path):
    fast = ModuleType("fast")
    exec("calls = []\ndef count(): return calls.append(1) or len(calls)", vars(fast))
    fast.__file__ = str(tmp_path / file)
    monkeypatch.setitem(sys.modules, "fast", fast)
    compiled = bg.jit(lambda x: x * fast.count())
    with pytest.warns(
        bg.BurngenWarning, match=r"uses `fast.count` in `.*<lambda>`, which it cannot see into"
    ):
        assert [compiled(Tensor(1.0)).item() for _ in range(3)] == [1, 2, 3]


def test_the_package_of_an_installed_model_is_read_like_the_users_own(monkeypatch, tmp_path):
    models = ModuleType("models")
    models.__file__ = str(tmp_path / "site-packages" / "models.py")
    monkeypatch.setitem(sys.modules, "models", models)
    text = "@bg.module\nclass Net(bg.Module):\n def forward(self, x): return x * FACTOR"
    exec(f"import burngen as bg\n{text}", vars(models))
    compiled, traces = counted(lambda model, x: model(x))
    for models.FACTOR in (2, 2, 3):
        assert compiled(models.Net(), Tensor(1.0)).item() == models.FACTOR
    assert len(traces) == 2


def test_a_method_that_nothing_names_may_be_impure():
    @bg.module
    class Net(bg.Module):
        weight: bg.Param

        def __init__(self):
            self.weight = bg.Param(np.random.default_rng().integers(2, 3) * 1.0)

        def forward(self, x):
            assert x.ndim == 0
            return x * self.weight

        def report(self):
            return time.time()

    (compiled, traces), net = counted(lambda model, x: model(x)), Net()
    assert [compiled(net, Tensor(1.0)).item() for _ in range(2)] == [2, 2] and len(traces) == 1


def test_each_call_makes_its_own_object():
    class Meter(Counter):
        __call__ = Counter.tick

    with pytest.warns(bg.BurngenWarning, match="returns a Meter that it makes"):
        (make := bg.jit(lambda x: Meter()))(Tensor(1.0))()
    assert make(Tensor(1.0)).count == 0
    compiled = bg.jit(lambda x: {x.ndim})
    with pytest.warns(bg.BurngenWarning, match="returns a set that it makes"):
        compiled(Tensor(1.0)).add(5)
    assert compiled(Tensor(1.0)) == {0}


@pytest.mark.parametrize(
    "body",
    [
        "with lock: log.append(1)",
        "logger.info('tracing %s', x.shape)",
        "print('tracing', file=sys.stderr if x.ndim else sys.stdout)",
        "x = own.append(1) or x",
        "logger.info(copy.copy(path).name.replace('a', 'b')); x = x * point._replace(x=1).load",
        "x = x * first([1]) * (sys.float_info.epsilon < 1) * len(hint.__args__) / 2",
        "x = x * np.sign(np.float32(2)) * np.ones(3)[1:].mean() * np.finfo('f4').bits / 32",
        "x = einops.array_api.reduce(x[None], 'a ->', 'sum')",
        "import math; import jax.numpy as jnp; x = x * math.cos(0) * jnp.ones(())",
        "x = x * len(path.name) * bool(pattern.match('a')) * float(half * 2) * len(range(1))",
        "x = x * (mode is Mode.TRAIN) * Mode.TRAIN.value * point.x",
        "x = x * words['5'] * len(pairs) / 100",
    ],
)
def test_ordinary_things_are_quiet_and_compile_once(body):
    (compiled, traces), space = with_tallies(f"{body}\n return x")
    if "einops" in body:
        pytest.importorskip("einops.array_api")
        space["einops"] = sys.modules["einops"]
    setup = """
import collections, copy, enum, fractions, logging, operator, pathlib, re, sys, threading, typing
import numpy as np
lock, logger = threading.Lock(), logging.getLogger("steps")
path, pattern, half = pathlib.Path("a"), re.compile("a"), fractions.Fraction(1, 2)
Mode, point = enum.Enum("Mode", "TRAIN"), collections.namedtuple("Point", "x load")(1, 1)
first, hint = operator.itemgetter(0), typing.Union[int, "Later"]
mode, words, pairs = Mode.TRAIN, {str(n): 1 for n in range(5000)}, [(n, n) for n in range(100)]
"""
    exec(setup, space)
    for space["count"] in range(3):
        assert compiled(Tensor(1.0)).item() == 1
    assert len(traces) == 1


def test_functions_that_share_a_log_do_not_retrace_each_other():
    log = []
    for function in [bg.jit(lambda x, key=key: log.append(key)) for key in "ab"] * 3:
        function(Tensor(1.0))
    assert log == ["a", "b"]


def test_a_count_that_the_function_uses_moves_on_as_it_does_eagerly():
    calls = 0

    @bg.jit
    def scale(x):
        nonlocal calls
        calls += 1
        return x * calls

    assert [scale(Tensor(1.0)).item() for _ in range(3)] == [1, 2, 3]


class Counter:
    count = 0

    def tick(self):
        self.count += 1

    def now(self):
        return self.count


def with_tallies(body):
    """A compiled function with this body, and its globals."""
    space = {
        "__name__": __name__,
        "table": {"n": 0, "inner": {"n": 0}},
        "wrapped": collections.UserDict(n=0),
        "counts": collections.Counter(),
        "lists": collections.defaultdict(list),
        "log": [],
        "count": 0,
        "counter": Counter(),
        "holder": SimpleNamespace(counter=Counter(), shape=(1,)),
        "array": np.zeros(1),
    }
    exec(f"def function(x, own=log):\n global count\n {body}", space)
    return counted(space["function"]), space


@pytest.mark.parametrize(
    "body",
    [
        "table['n'] += 1; return x * table['n']",
        "table['n'] += 1; return x * table.get('n')",
        "table['inner']['n'] += 1; inner = table['inner']; return x * inner['n']",
        "y = x * (table['n'] + 1); table['n'] += 1; return y",
        "wrapped['n'] += 1; return x * wrapped['n']",
        "counts['n'] += 1; return x * counts['n']",
        "log.append(1); return x * len(log)",
        "log.append(1); return x * sum(own)",
        "array[0] += 1; return x * array[0].item()",
        "return x * (count := count + 1)",
        "count += 1; print(1 if x.ndim else 2); return x * count",
        "counter.tick(); return x * counter.now()",
        "holder.counter.tick(); return x * holder.counter.now()",
    ],
)
def test_a_tally_that_is_read_back_is_an_input(body):
    (compiled, _), _ = with_tallies(body)
    assert [compiled(Tensor(1.0)).item() for _ in range(3)] == [1, 2, 3]


def test_a_count_that_is_set_from_outside_moves_on_from_there():
    (compiled, _), space = with_tallies("table['n'] += 1; return x * table['n']")
    for start in (0, 0, 100):
        space["table"]["n"] = start
        assert (compiled(Tensor(1.0)).item(), space["table"]["n"]) == (start + 1, start + 1)


@pytest.mark.parametrize(
    "body, total",
    [
        ("count += 1", "count"),
        ("table['inner']['n'] += 1", "table['inner']['n']"),
        ("counts[str(x.dtype)] += 1", "counts['float32']"),
        ("lists[x.shape].append(1)", "len(lists[()])"),
        ("array[0] += 1", "array[0]"),
        ("holder.counter.tick()", "holder.counter.count"),
    ],
)
def test_a_tally_counts_every_call(body, total):
    (compiled, _), space = with_tallies(f"{body}; return x")
    assert [compiled(Tensor(1.0)).item() for _ in range(3)] == [1, 1, 1] and eval(total, space) == 3


def test_a_part_that_the_function_goes_past_may_change():
    state = SimpleNamespace(config={"sizes": [2.0, 0], "epoch": 0}, data=np.zeros(3), epoch=0)
    compiled, traces = counted(
        lambda x: x * state.config["sizes"][0] * state.data.shape[0] + len(state.data)
    )
    for n in range(3):
        state.epoch = state.config["epoch"] = state.config["sizes"][1] = state.data[0] = n
        assert compiled(Tensor(1.0)).item() == 9
    assert len(traces) == 1


def test_a_host_generator_would_repeat_itself():
    rng, x = np.random.default_rng(0), Tensor(1.0)
    uniform, normal = random.uniform, np.random.normal

    def imported():
        from random import random

        return random()

    spellings = [lambda: rng.normal(), lambda: np.random.normal(), lambda: random.random()]
    for draw in (*spellings, lambda: uniform(0, 1), lambda: normal(), imported, random.random):
        with pytest.raises(BurngenError, match="every call would get the same ones"):
            bg.jit(lambda x, draw: x * draw())(x, draw)
    with pytest.raises(BurngenError, match="every call would get the same ones"):
        bg.jit(lambda x, rng: x * rng.normal())(x, rng)


def test_no_tracer_leaks_into_a_new_name_or_another_container():
    log, recent, metrics = SimpleNamespace(), collections.deque(), collections.defaultdict(list)

    def keep(x):
        log.last = x

    def publish(x):
        global LAST
        LAST = x

    for function in (keep, publish, lambda x: recent.append(x), lambda x: metrics["a"].append(x)):
        with pytest.raises(BurngenError, match="which it only closed over"):
            bg.jit(function)(Tensor(1.0))
    assert not (vars(log) or recent or metrics or "LAST" in globals())


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache])
@pytest.mark.parametrize("wrap", [lambda mask: mask, lambda mask: {"mask": mask}])
def test_no_tracer_leaks_into_a_functions_cache(cache, wrap):
    @cache
    def mask(size):
        return wrap(Tensor.ones((size, size)).tril())

    def total(x):
        return (x * (mask(2)["mask"] if wrap(None) else mask(2))).sum()

    compiled = bg.jit(total)
    with pytest.raises(BurngenError, match=r"calls `mask`, whose cache .* Remove the cache"):
        compiled(Tensor.ones((1, 2)))
    assert total(Tensor.ones((1, 2))).item() == 3
    assert [compiled(Tensor.ones((rows, 2))).item() for rows in (1, 2)] == [3, 3]


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache])
def test_a_count_in_what_the_trace_itself_cached_moves_on(cache):
    state = cache(lambda: {"n": 0})

    @bg.jit
    def scale(x):
        state()["n"] += 1
        return x * state()["n"]

    assert [scale(Tensor(1.0)).item() for _ in range(3)] == [1, 2, 3]


def test_a_cache_may_gain_numpy_arrays():
    mask = functools.lru_cache(lambda size: np.tri(size))
    compiled = bg.jit(lambda x: (x * Tensor(mask(2))).sum())
    assert [compiled(Tensor.ones((rows, 2))).item() for rows in (1, 2)] == [3, 3]


def test_a_tracer_that_was_kept_out_of_sight_is_named():
    kept = contextvars.ContextVar("kept")

    @bg.jit
    def total(x):
        kept.set(kept.get(x.sum()))
        return x + kept.get()

    with pytest.warns(
        bg.BurngenWarning, match=r"uses `kept` in `.*total`, which it cannot see into"
    ):
        total(Tensor.ones((1,)))
    with pytest.raises(BurngenError, match="an earlier trace left behind"):
        total(Tensor.ones((2,)))


def gradients(model):
    return optim.GradientsParams.from_grads(model(Tensor(1.0)).backward(), model)


@pytest.mark.parametrize("change", ["lr", "step", "load"])
def test_a_closed_over_optimizer_may_be_read_until_it_changes(change):
    sgd, model = optim.Sgd(0.5), leaf(zoo, 1)
    compiled = bg.jit(lambda x: x * sgd.lr + sgd.steps)
    assert compiled(Tensor(1.0)).item() == compiled(Tensor(1.0)).item() == 0.5
    if change == "lr":
        sgd.lr = 0.25
    elif change == "step":
        model = sgd.step(model, gradients(model))
    else:
        sgd.load_record(sgd.into_record())
    with pytest.raises(BurngenError, match="closed over `sgd`, which has changed"):
        compiled(Tensor(1.0))


def test_closed_over_gradients_cannot_be_consumed():
    model = leaf(zoo, 1)
    grads = gradients(model)
    with pytest.raises(BurngenError, match="changes `grads`, which it only closed over"):
        bg.jit(lambda model, sgd: sgd.step(model, grads))(model, optim.Sgd(0.5))
    assert optim.Sgd(0.5).step(model, grads).weight.item() == 0.5


def test_a_module_that_was_read_from_a_list_may_not_be_replaced():
    models = [leaf(zoo, 1), leaf(zoo, 2)]
    compiled = bg.jit(lambda x: sum(model(x) for model in models))
    assert compiled(Tensor(1.0)).item() == 3
    models[1] = leaf(zoo, 5)
    with pytest.raises(TraceError, match="closed over `models`, which has changed"):
        compiled(Tensor(1.0))


def test_the_code_of_modules_in_a_long_list_is_followed(monkeypatch):
    layers = [Scaled() for _ in range(100)]
    compiled = bg.jit(lambda x: [*layers][70](x))
    assert compiled(Tensor(1.0)).item() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert compiled(Tensor(1.0)).item() == 3


def test_a_module_that_lies_unread_beside_a_setting_may_change():
    context = {"model": leaf(zoo, 1), "factor": 2.0}
    compiled = bg.jit(lambda x: x * context["factor"])
    compiled(Tensor(1.0))
    context["model"] = leaf(zoo, 5)
    assert compiled(Tensor(1.0)).item() == 2


def test_closed_over_ids_are_not_taken_for_another_models():
    student, other = leaf(zoo, 1), leaf(zoo, 1)
    teacher, chosen = student.clone(), {student.weight.id}
    twin = bg.jit(lambda model: teacher.valid())
    assert ids(twin(student)) == ids(twin(other)) == ids(teacher)
    is_chosen = bg.jit(lambda model: model.weight.id in chosen)
    assert [is_chosen(model) for model in (student, other, student)] == [True, False, True]


def test_a_module_that_is_both_passed_and_closed_over_is_one_module():
    model, state = leaf(zoo, 2), bg.RunningState(0.0)
    gradient = bg.jit(lambda m: m.weight.grad((m.weight + model.weight * 3).backward()))
    assert [gradient(m).item() for m in (model.clone(), model, model.clone())] == [1, 4, 1]
    read = bg.jit(lambda own, x: [own.update(x), state.value()][1])
    assert read(copy.copy(state), Tensor(1.0)).item() == 0
    with pytest.raises(BurngenError, match="that it has also closed over"):
        read(state, Tensor(1.0))


def test_a_key_that_is_given_outside_is_not_ignored(jax):
    draw = bg.jit(lambda: Tensor.random(()))
    draw()
    with bg.use_key(jax.random.key(0)), pytest.raises(BurngenError, match="inside the transformed"):
        draw()


def test_a_trainers_own_loop_is_no_part_of_the_method_that_it_compiles():
    class Trainer:
        def __init__(self):
            self.model, self.sgd, self.scale = leaf(zoo, 4), optim.Sgd(1.0), 1.0
            self.steps, self.traces = 0, []
            self.compiled = bg.jit(self.pure)

        def pure(self, model, sgd):
            self.traces.append(1)
            return sgd.step(model, self.scaled(gradients(model)))

        def scaled(self, grads):
            return grads * self.scale

        def step(self):
            self.model, self.steps = self.compiled(self.model, self.sgd), self.steps + 1

    trainer = Trainer()
    for _ in range(3):
        trainer.step()
    assert (trainer.model.weight.item(), len(trainer.traces)) == (1, 1)
    trainer.scale = 0.5
    trainer.step()
    assert (trainer.model.weight.item(), len(trainer.traces)) == (0.5, 2)
