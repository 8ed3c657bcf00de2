"""Random functions of closed-over state give the same compiled as they do eagerly.

Each case is a script of some state, a function that reads and writes it, and changes from outside.
It runs in two copies, one compiled. `BURNGEN_TEST_CLOSURES=5000` asks for more cases.
"""

import os
import random
import sys
import textwrap
import types

import pytest

import burngen as bg
from burngen import Tensor

COUNT = int(os.environ.get("BURNGEN_TEST_CLOSURES", "40"))
STATE = """
import argparse, array, collections, dataclasses, functools, threading, types
import numpy as np

class Base:
    shared = 1
class Thing(Base):
    def __init__(self): self.n, self._p, self.inner = 1, 1, types.SimpleNamespace(n=1)
    def read(self): return self.n
    def write(self, value): self.n = value
    @property
    def p(self): return self._p
    @p.setter
    def p(self, value): self._p = value
    def __getitem__(self, key): return self.inner.n
@dataclasses.dataclass
class Data: n: int = 1
@dataclasses.dataclass(slots=True)
class Slots: n: int = 1

plain, thing, data, slots, space = 1, Thing(), Data(), Slots(), argparse.Namespace(n=1)
table, row, log, seen = {"a": 1, "b": 2, "sub": {"n": 1}}, [1, 2, [1]], [], set()
alias, key, pair = table["sub"], "a", (Data(), [1])
queue, counts = collections.deque([{"n": 1}]), collections.Counter()
wrapped, lists = collections.UserDict(n=1), collections.defaultdict(list)
made = collections.defaultdict(Data)
numbers, buffer, local = np.ones(2, int), array.array("i", [1]), threading.local()
local.n = settings.n = 1
method, getter = thing.read, table.get
partial = functools.partial(lambda box, name: box[name], table, "b")
def n_of(box): return box.n
def default(box=row): return box[1]
def imported():
    from closure_settings import n
    return n
def matched(box):
    match box:
        case Data(n): return n
@functools.cache
def cached(): return Data()
"""
# Each place that can be assigned, with other ways to read it.
PLACES = {
    "plain": ["(lambda: plain)()", "sum(plain for _ in 'a')"],
    "cell": ["(lambda: cell)()", "[cell for _ in 'a'][0]"],
    "thing.n": ["thing.read()", "method()", "n_of(thing)", "vars(thing)['n']", "Thing.read(thing)"],
    "thing.p": ["thing._p", "getattr(thing, 'p')"],
    "thing.inner.n": ["thing[0]", "n_of(thing.inner)", "n_of(box=getattr(thing, 'inner'))"],
    "Base.shared": ["thing.shared", "Thing.shared", "type(thing).shared"],
    "data.n": [
        "matched(data)",
        "dataclasses.astuple(data)[0]",
        "(data == Data(2))",
        "len(f'{data}')",
    ],
    "slots.n": ["n_of(slots)", "getattr(slots, 'n' * len(key))", "n_of(*[slots])"],
    "space.n": ["space.__dict__['n']", "dict(**vars(space))['n']", "getattr(space, 'n', 0)"],
    "table['a']": ["table[key]", "table.get('a')", "getter('a')", "[*table.values()][0]"],
    "table[key]": ["table['a']", "table.get(key, 0)", "{**table}['a']"],
    "table['b']": ["partial()", "dict(table)['b']"],
    "table['sub']['n']": ["alias['n']", "max(alias.values())", "table.get('sub')['n']"],
    "alias['n']": ["table['sub']['n']"],
    "row[1]": ["default()", "row[-2]", "row[1:][0]", "sum(row[:2])"],
    "row[2][0]": ["row[-1][-1]", "[*row][2][0]"],
    "pair[0].n": ["n_of(pair[0])", "next(iter(pair)).n"],
    "pair[1][0]": ["sum(pair[1])"],
    "queue[0]['n']": ["[*queue][0]['n']"],
    "counts['n']": ["counts.total()", "counts.get('n', 0)"],
    "wrapped['n']": ["wrapped.get('n')", "wrapped.data['n']"],
    "made[key].n": ["n_of(made['a'])"],
    "numbers[0]": ["numbers.sum()", "np.max(numbers)"],
    "buffer[0]": ["sum(buffer)"],
    "local.n": ["n_of(local)"],
    "settings.n": ["imported()", "n_of(settings)", "getattr(settings, 'n' * len(key))"],
    "cached().n": ["n_of(cached())"],
}
# Statements that change something, with ways to notice.
ACTIONS = {
    "log.append(1)": ["len(log)", "(1 if log else 0)"],
    "seen.add(len(seen))": ["len(seen)", "(1 in seen)"],
    "lists[key].append(1)": ["len(lists['a'])", "sum(map(len, lists.values()))"],
    "thing.write(3)": ["thing.n"],
    "thing.extra = 2": ["hasattr(thing, 'extra')", "getattr(thing, 'extra', 0)"],
    "table['a'] = table.pop('a')": ["len(next(iter(table)))", "(next(iter(table)) == 'a')"],
    "key = 'b' if key == 'a' else 'a'": ["table[key]"],
    "alias = {'n': 5}": ["alias['n']"],
    "n_of.__code__ = (lambda box: box.n + 1).__code__": ["n_of(data)"],
}
WRITES = [
    "{place} = {number}",
    "{place} += 1",
    "{place} = {read}",
    "{place} = {place} + {read}",
    "{place}, _ = {read}, 0",
    "y += ({read}); {place} = {number}",
    "if {place} == 1:\n    {place} = 2\n    y += 7",
]
READS = [
    "y += {read}",
    "y = y * 2 + {read}",
    "y += 3 if {read} > 1 else 0",
    "y += (z := {read}) + z",
    'print({read}, f"{{ {read} }}")',
    "for _ in range({read} % 3):\n    y += 1",
    "try:\n    y += 1 // ({read} - 1)\nexcept ZeroDivisionError:\n    y += 5",
    "with bg.no_grad():\n    y -= {read}",
]


def case(seed):
    """The source of a script with a `function`, and statements that change its state."""
    rng = random.Random(seed)
    # With few places, the reads and writes often meet.
    places, actions = rng.sample(list(PLACES), 2), rng.sample(list(ACTIONS), 1)
    spellings = [*places, *(x for at in places + actions for x in (PLACES | ACTIONS)[at])]

    def statement(templates):
        read = f"int({rng.choice(spellings)})" if rng.random() < 0.3 else rng.choice(spellings)
        read = f"int({read})" if "numbers" in read else read
        return rng.choice(templates).format(
            place=rng.choice(places), read=read, number=rng.randrange(4)
        )

    body = [statement(READS) for _ in range(rng.randint(1, 2))]
    body += [statement(WRITES) for _ in range(rng.choice([0, 0, 1, 2]))]
    body += actions * (rng.random() < 0.2)
    rng.shuffle(body)
    changes = [*actions, *(f"{place} = {rng.randrange(2, 6)}" for place in places)]
    head = "global plain, key, alias\nnonlocal cell\n"
    text = "cell = 1\n"
    for name, lines in [
        ("function(x)", ["y = 0", *body, "return x * int(y)"]),
        *((f"change_{at}()", [line]) for at, line in enumerate(changes)),
    ]:
        text += f"def {name}:\n" + textwrap.indent(head + "\n".join(lines), "    ") + "\n"
    text += "return function, change_0, change_1, change_2"
    return f"def script():\n{textwrap.indent(text, '    ')}", rng.choices([0, 0, 0, 1, 2, 3], k=9)


@pytest.mark.filterwarnings("ignore:.* has been traced 8 times")
@pytest.mark.parametrize("seed", range(COUNT))
def test_compiled_is_eager(seed, jax, monkeypatch):
    source, events = case(seed)

    def results(wrap):
        settings = types.ModuleType("closure_settings")
        monkeypatch.setitem(sys.modules, settings.__name__, settings)
        space = {"__name__": __name__, "bg": bg, "settings": settings, "print": lambda *_: None}
        exec(STATE + source, space)
        function, *changes = space["script"]()
        function, x = wrap(function), Tensor(1.0)
        return [changes[event - 1]() if event else function(x).item() for event in [0, *events, 0]]

    assert results(bg.jit) == results(lambda function: function), f"{source}\n{events}"
