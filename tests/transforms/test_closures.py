"""What a compiled function reads without being passed it never goes stale."""

import argparse
import array
import collections
import contextvars
import copy
import dataclasses
import functools
import os
import random
import sys
import threading
import time
from types import MappingProxyType, ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Tensor, nn, optim
from burngen.errors import TraceError
from tests.core import zoo
from tests.core.helpers import ids, leaf
from tests.transforms.models import counted

pytestmark = pytest.mark.usefixtures("jax")
FACTOR = 2.0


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


def beside_a_tally():
    config = {"traces": 0, "factor": 2.0}

    def scale(x):
        config["traces"] += 1
        return x * config["factor"]

    return scale, lambda: config.update(factor=3.0)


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


@pytest.mark.parametrize(
    "case",
    [
        through_a_match,
        through_hasattr,
        through_a_comparison,
        through_a_pytree,
        through_a_computed_name,
        through_a_mapper,
        through_a_compiled_helper,
        through_a_cached_object,
        in_the_order_of_a_dict,
        in_a_dict_in_a_deque,
        in_a_frozen_object_in_a_list,
        in_a_buffer,
        far_into_a_long_list,
        in_reloaded_code,
        in_reloaded_defaults,
        through_vars,
        through_a_new_attribute,
        through_asdict,
        through_special_methods,
        through_a_user_dict,
        through_a_chain_of_maps,
        through_a_thread_local,
        through_a_function_attribute,
        through_a_primitive,
        through_a_gradient_rule,
        through_a_partial_in_a_module,
        through_a_helper,
        through_a_class_and_a_property,
        through_a_class_method,
        through_a_slot,
        through_getattr,
        in_an_array,
        in_a_large_array,
        in_a_long_list,
        in_a_set,
        beside_a_tally,
    ],
)
def test_a_plain_value_that_changes_is_seen(case):
    function, change = case()
    (compiled, traces), x = counted(function), Tensor(1.0)
    assert [compiled(x).item(), compiled(x).item(), len(traces)] == [2, 2, 1]
    change()
    assert [compiled(x).item(), compiled(x).item(), len(traces)] == [3, 3, 2]


@pytest.mark.parametrize("callee", [Scaled(), lambda x: x * FACTOR], ids=["module", "function"])
def test_a_global_that_an_argument_reads_is_seen(callee, monkeypatch):
    compiled, x = bg.jit(lambda callee, x: callee(x)), Tensor(1.0)
    assert compiled(callee, x).item() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert compiled(callee, x).item() == 3


def test_a_reloaded_method_of_an_argument_is_seen(monkeypatch):
    compiled, x = bg.jit(lambda model, x: model(x)), Tensor(1.0)
    assert compiled(Scaled(), x).item() == 2
    monkeypatch.setattr(Scaled.forward, "__code__", (lambda self, x: x + 5).__code__)
    assert compiled(Scaled(), x).item() == 6


def test_the_environment_is_seen(monkeypatch):
    compiled = bg.jit(lambda x: x * int(os.environ.get("TEST_FACTOR", "2")))
    assert compiled(Tensor(1.0)).item() == 2
    monkeypatch.setenv("TEST_FACTOR", "3")
    assert compiled(Tensor(1.0)).item() == 3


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
    with pytest.warns(bg.BurngenWarning, match=r"`table\['n'\]`, which it closes over, keeps"):
        for _ in range(8):
            compiled(Tensor(1.0))


@pytest.mark.parametrize(
    "expression, value, place",
    [
        ("globals()['value']", "1", "globals"),
        ("eval('value')", "1", "eval"),
        ("next(value)", "itertools.repeat(1)", "value"),
        ("next(value['batches'])", "{'batches': (1 for _ in range(9))}", "value['batches']"),
        ("value.get()", "contextvars.ContextVar('value', default=1)", "value"),
        ("1 + value.qsize()", "queue.Queue()", "value"),
        ("sum(value)", "{'a': 1}.values()", "value"),
        ("value().real", "weakref.ref(type('One', (), {'real': 1}))", "value"),
        ("max(row[0] for row in value)", "[[1] for _ in range(65)]", "value"),
        ("1 + (value.random() > 1)", "random.SystemRandom()", "value"),
    ],
)
def test_what_cannot_be_watched_warns_once(expression, value, place):
    space = {"__name__": __name__}
    exec(f"import contextvars, itertools, queue, random, weakref; value = {value}", space)
    compiled = bg.jit(eval(f"lambda x: x.sum() * ({expression})", space))
    with pytest.warns(bg.BurngenWarning, match="cannot watch .* pass that as an argument") as seen:
        assert [compiled(Tensor.ones((size,))).item() for size in (1, 1, 2)] == [1, 1, 2]
    assert [(f"uses `{place}`" in str(x.message), x.filename) for x in seen] == [(True, __file__)]


def test_the_users_own_extension_module_warns(monkeypatch, tmp_path):
    fast = ModuleType("fast")
    fast.__file__ = str(tmp_path / "fast.so")
    fast.factor = mock.Mock(return_value=2, __module__="fast")
    monkeypatch.setitem(sys.modules, "fast", fast)
    with pytest.warns(bg.BurngenWarning, match="`fast.factor`, .* what this compiled code reads"):
        assert bg.jit(lambda x: x * fast.factor())(Tensor(1.0)).item() == 2


@pytest.mark.parametrize(
    "body",
    [
        "with lock: log.append(1)",
        "logger.info('tracing %s', x.shape)",
        "print('tracing', file=sys.stderr if x.ndim else sys.stdout)",
        "print(f'tracing at {count:3d}')",
        "events.put(x.shape)",
        "import math; import jax.numpy as jnp; x = x * math.cos(0) * jnp.ones(())",
        "x = x * len(path.name) * bool(pattern.match('a')) * float(half * 2) * len(range(1))",
        "x = x * (mode is Mode.TRAIN) * Mode.TRAIN.value * point.x",
        "x = x * words['5'] * len(pairs) / 100",
    ],
)
def test_ordinary_things_are_quiet_and_compile_once(body):
    (compiled, traces), space = with_tallies(f"{body}\n return x")
    setup = """
import collections, enum, fractions, logging, pathlib, queue, re, sys, threading
lock, logger, events = threading.Lock(), logging.getLogger("steps"), queue.Queue()
path, pattern, half = pathlib.Path("a"), re.compile("a"), fractions.Fraction(1, 2)
Mode, point = enum.Enum("Mode", "TRAIN"), collections.namedtuple("Point", "x")(1)
mode, words, pairs = Mode.TRAIN, {str(n): 1 for n in range(5000)}, [(n, n) for n in range(100)]
"""
    exec(setup, space)
    for space["count"] in range(3):
        assert compiled(Tensor(1.0)).item() == 1
    assert len(traces) == 1


@pytest.mark.counts_traces
@pytest.mark.parametrize("counts", [{"a": 0, "b": 0}, collections.Counter(), [0, 0]], ids=type)
def test_functions_that_share_a_tally_do_not_retrace_each_other(counts):
    def counting(key):
        def function(x):
            counts[key] += 1
            return x

        return bg.jit(function)

    keys = [0, 1] if isinstance(counts, list) else ["a", "b"]
    for function in [counting(key) for key in keys] * 3:
        function(Tensor(1.0))
    assert [counts[key] for key in keys] == [1, 1]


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
        "time": time,
        "spy": mock.Mock(),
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
    "body",
    [
        "count += 1",
        "spy(x.shape)",
        "count = count + 1; print('trace', count)",
        "table['n'] += 1; x = x + table['inner']['n']",
        "table['inner']['n'] += len(x.shape) + 1",
        "table['new'] = table.get('new', 0) + 1",
        "counts[str(x.dtype), tuple(x.shape)] += 1",
        "log.append(x.shape); print(f'trace {len(log)}')",
        "x = own.append(1) or x",
        "lists[x.shape].append(time.time())",
        "array[0] += 1",
        "holder.shape = (*x.shape, 1); x = x.reshape(holder.shape)",
        "counter.tick(); 'text'.count('t')",
        "holder.counter.tick(); time.time(); repr(holder.counter)",
    ],
)
def test_a_tally_that_is_only_written_is_traced_once(body):
    (compiled, traces), _ = with_tallies(f"{body}; return x")
    assert [compiled(Tensor(1.0)).item() for _ in range(3)] == [1, 1, 1] and len(traces) == 1


def test_an_attribute_that_nothing_can_read_may_change():
    config = SimpleNamespace(factor=2.0, epoch=0)
    state = SimpleNamespace(config=config)
    for function in (
        lambda x: (lambda passed: x * passed.factor)(config),
        lambda x: x * state.config.factor + 0 * time.time(),
    ):
        compiled, traces = counted(function)
        for config.epoch in range(3):
            compiled(Tensor(1.0))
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
    seeded = bg.jit(lambda x: x * np.random.default_rng(1).integers(9).item())
    assert seeded(x).item() == np.random.default_rng(1).integers(9)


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

    with pytest.warns(bg.BurngenWarning, match="uses `kept`, and cannot watch"):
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


@pytest.mark.counts_traces
def test_a_trainers_own_loop_is_no_part_of_the_method_that_it_compiles():
    class Trainer:
        def __init__(self):
            self.model, self.sgd, self.scale = leaf(zoo, 4), optim.Sgd(1.0), 1.0
            self.steps = self.traces = 0
            self.compiled = bg.jit(self.pure)

        def pure(self, model, sgd):
            self.traces += 1
            return sgd.step(model, self.scaled(gradients(model)))

        def scaled(self, grads):
            return grads * self.scale

        def step(self):
            self.model, self.steps = self.compiled(self.model, self.sgd), self.steps + 1

    trainer = Trainer()
    for _ in range(3):
        trainer.step()
    assert (trainer.model.weight.item(), trainer.traces) == (1, 1)
    trainer.scale = 0.5
    trainer.step()
    assert (trainer.model.weight.item(), trainer.traces) == (0.5, 2)
