"""`burngen check`. The judge is the program itself: it fails exactly where `check` says so."""

import re
import sys
import textwrap
import types
import warnings

import pytest

import burngen as bg
from burngen.cli import main

START = """\
import abc, collections, dataclasses, functools
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self, TypeVar
import burngen as bg
from burngen import Module, Param, Tensor, module, nn, optim

@module
class Base(Module):
    fc: nn.Linear
    def __init__(self):
        self.fc = nn.Linear(2, 2)

"""
NET = "@module\nclass Net(Module):\n"
HEIR = "@module\nclass Net(Base):\n"
INIT = "    def __init__(self):\n"

# A comment `# ! words` marks the line of each finding.
MISTAKES = {
    "undeclared layer": NET + INIT + "        self.fc = nn.Linear(2, 2)  # ! `fc: Linear`",
    "undeclared list": NET + INIT + "        self.a = [Base() for _ in 'ab']  # ! list[Base]",
    "undeclared and annotated": NET + INIT + "        self.a: Base = Base()  # ! not a declared",
    "undeclared in a tuple": HEIR + INIT + "        self.fc, self.b = Base(), Base()  # ! Net.b is",
    "undeclared constant": NET + "    def __init__(this):\n        this.n = 1  # ! Net.n is not",
    "undeclared, no base": "@bg.module\nclass Net:\n" + INIT + "        self.a = 1  # ! Net.a",
    "as in PyTorch": "class Net(Module):\n" + INIT + "        self.a = Base()  # ! @module class",
    "undeclared from outside": "model = Base()\nmodel.head = Base()  # ! Base.head is not",
    "training": "model = Base()\nmodel.training = False  # ! model.valid()",
    "class attribute": NET + "    fc = nn.Linear(2, 2)  # ! is a class attribute",
    "class variable": NET + "    w: ClassVar[Param] = Param([1.0])  # ! is a class attribute",
    "class attribute in a chain": NET + "    a = nn.Sequential(nn.Relu(), Base())  # ! attribute",
    "class attribute in a list": NET + "    a = [Param.lazy(2, lambda: 0)]  # ! class attribute",
    "class attribute of a subclass": "class Net(Base):\n    a = nn.Lstm(2, 2)  # ! class attribute",
    "default": NET + "    fc: nn.Linear = nn.Linear(2, 2)  # ! default_factory",
    "default by name": "one = Base()\n" + NET + "    a: Base = one  # ! every instance would share",
    "default in field": NET + "    a: Base = bg.field(default=Base())  # ! in its default",
    "new default": HEIR + "    fc = nn.Linear(2, 2)  # ! in its default",
    "set": NET + "    a: set[Base]  # ! inside a set\n" + INIT + "        self.a = {Base()}",
    "set in a list": NET + "    a: 'list[frozenset[Param] | None]'  # ! inside a set\n"
    + INIT + "        self.a = [frozenset([Param(1.0)])]",
    "deque": NET + "    a: collections.deque[Base]  # ! inside a deque\n"
    + INIT + "        self.a = collections.deque([Base()])",
    "keys": NET + "    a: dict[Base, int]  # ! inside a dict's keys\n"
    + INIT + "        self.a = {Base(): 1}",
    "unset": NET + "    a: Base\n    b: Base  # ! Net.b is declared, but __init__ never sets it\n"
    + INIT + "        self.a = Base()",
    "set too late": NET + "    a: Base | None  # ! never sets\n" + INIT + "        pass\n"
    "    def forward(self, x):\n        self.a = Base()",
    "super forgotten": HEIR + "    def __init__(self):  # ! Net.fc is declared\n        pass",
    "post_init": NET + "    a: Base = bg.field(init=False)  # ! __post_init__ never sets it",
    "through a config": "@bg.config\nclass C(bg.Config):\n    def init(self) -> 'Base':\n"
    "        return Base()\nC.from_dict({}).init().valid()  # ! valid()",
    "undecorated": "class Net(Base):  # ! Put @module above class Net\n    head: nn.Linear",
    "undecorated root": "class Net(Module):  # ! without @module\n    a: Base\n"
    + INIT + "        self.a = Base()",
    "undecorated base": "class Mid(Base):  # ! class Mid\n    a: int\n@module\nclass Net(Mid): ...",
    "a method's name": NET + "    train: bool = True  # ! name of a Module method",
    "valid": "model = Base()\nmodel.valid()  # ! model = model.valid(...)",
    "a layer": "fc = nn.Linear(2, 2).valid()\nfc.train()  # ! fc = fc.train(",
    "a parameter": "def f(net: 'Base | None'):\n    net.freeze()  # ! freeze()\nf(Base())",
    "any module": "def f(net: bg.Module):\n    net.no_grad()  # ! no_grad()\nf(Base())",
    "a field": HEIR + "    def f(self):\n        self.fc.valid()  # ! valid()\nNet().f()",
    "a factory": "def make() -> Base:\n    return Base()\nmake().valid()  # ! valid()",
    "a method": "class Maker:\n    def init(self) -> Base:\n        return Base()\n"
    "model = Maker().init()\nmodel.to_device('numpy')  # ! to_device()",
    "in a loop": "def f(nets: list[Base]):\n    for net in nets[1:]:\n"
    "        net.valid()  # ! net = net\nf([Base(), Base()])",
    "in a literal": "for net in [Base(), nn.Relu()]:\n    net.valid()  # ! valid()",
    "by index": "nets = [Base() for _ in 'ab']\nnets[0].valid()  # ! valid()",
    "replace": "bg.replace(Base(), 'fc', nn.Relu())  # ! model = bg.replace(",
    "map_modules": "bg.map_modules(Base(), lambda _, m: m)  # ! model = bg.map_modules(",
    "apply_lora": "nn.apply_lora(Base(), 'fc', 1)  # ! model = nn.apply_lora(",
    "merge_lora": "nn.merge_lora(nn.apply_lora(Base(), 'fc', 1))  # ! model = nn.merge_lora(",
    "load_lora": "import tempfile\nwith tempfile.TemporaryDirectory() as folder:\n"
    "    nn.save_lora(nn.apply_lora(Base(), 'fc', 1), folder)\n"
    "    nn.load_lora(Base(), folder)  # ! model = nn.load_lora(",
    "reassigned in a loop": "model = Base()\nfor _ in 'ab':\n    model = model.train()\n"
    "model.valid()  # ! valid()",
    "step": "model = Base()\nadam = optim.Adam(0.1)\n"
    "grads = optim.GradientsParams.from_grads(model.fc.weight.sum().backward(), model)\n"
    "adam.step(model, grads)  # ! model = optimizer.step(",
    "a scaler's step": "model = Base()\nscaler = optim.LossScaler()\n"
    "grads = optim.GradientsParams.from_grads(model.fc.weight.sum().backward(), model)\n"
    "scaler.step(optim.Sgd(0.1), model, grads)  # ! model = scaler.step(",
}  # fmt: skip

NEAR_MISSES = {
    "inherited field": HEIR + INIT + "        self.fc = nn.Linear(3, 3)",
    "property": HEIR + "    @property\n    def a(self): ...\n    @a.setter\n    def a(self, x):\n"
    "        self.fc = x\n" + INIT + "        self.a = nn.Linear(2, 2)",
    "another apply_lora": "def apply_lora(net): ...\napply_lora(Base())",
    "no module": "class P:\n    a = Base()\n    b: set[Base]\n" + INIT + "        self.c = Base()",
    "another self": HEIR + "    def f(self):\n        class Inner:\n            def g(self):\n"
    "                self.a = Base()\n        Inner().g()\nNet().f()",
    "static method": HEIR + "    @staticmethod\n    def f(self):\n        self.a = 1\nNet.f(Base)",
    "declared by the heir": "class Mid(Module):\n" + INIT + "        self.a = Base()\n"
    "@module\nclass Net(Mid):\n    a: Base\n" + INIT + "        super().__init__()",
    "no parameters": NET + "    a: nn.Gelu = nn.Gelu()\n    b = nn.Sequential(nn.Dropout(0.1))",
    "absent parameters": "@module\nclass A:\n    w: Param | None = None\n" + NET + "    a: A = A()",
    "the class itself": NET + "    kind = nn.Linear\n    make = functools.partial(nn.Linear, 2)",
    "factory": NET + "    a: Base = bg.field(default_factory=lambda: Base())",
    "a tensor's default": NET + "    a: Tensor = Tensor([1.0])",
    "sets of constants": NET + "    a: frozenset[str] = frozenset()\n"
    "    b: frozenset[type[Base]] = frozenset()\n    c: Callable[[set[Base]], int] = len",
    "set by a helper": NET + "    a: Base\n" + INIT + "        self.f()\n"
    "    def f(self):\n        self.a = Base()",
    "set by super": HEIR + "    b: int\n" + INIT + "        super().__init__()\n        self.b = 1",
    "set by a generated base": "@module\nclass A:\n    n: int\n@module\nclass Net(A):\n"
    + INIT + "        A.__init__(self, 1)",
    "set by setattr": NET + "    a: Base\n" + INIT + "        setattr(self, 'a', Base())",
    "set in branches": NET + "    a: int\n    b: int\n" + INIT
    + "        for self.a in [1]:\n            if self.a:\n                self.b = 2",
    "set by the heir": "@module\nclass A:\n    a: int\n" + INIT + "        pass\n"
    "@module\nclass Net(A):\n" + INIT + "        self.a = 1",
    "defaults": NET + "    a: int = 1\n    b: ClassVar[int]\n"
    "    c: Base = bg.field(default_factory=Base)\n" + INIT + "        pass",
    "post_init": NET + "    a: Base = bg.field(init=False)\n"
    "    def __post_init__(self):\n        self.a = Base()",
    "subclass without fields": "class Net(Base):\n    size: ClassVar[int] = 1",
    "decorated by a call": "class Net(Base):\n    a: int = 1\n" + INIT
    + "        super().__init__()\nNet = module(Net)",
    "decorated by a wrapper": "def mine(cls):\n    return module(cls)\n"
    "@mine\nclass Net(Module):\n    a: int = 1",
    "generic": "T = TypeVar('T')\n@module\nclass Net(Base, Generic[T], abc.ABC): ...",
    "unknown base": "A = (lambda: Base)()\n@module\nclass Net(A):\n"
    + INIT + "        self.fc = Base()",
    "kept": "model = Base()\nmodel = model.valid()\n_ = model.train()\nprint(model.valid())",
    "in place": "model = Base()\nmodel.load_state_dict(model.state_dict())",
    "own method": HEIR + "    def valid(self):\n        pass\nNet().valid()",
    "not a module": "class Form:\n    def valid(self) -> Self: ...\nForm().valid()",
    "rebound": "class Form:\n    def valid(self): ...\nx = Base()\nx = Form()\nx.valid()",
    "mixed list": "def f(y):\n    for x in [Base(), y]:\n        x.valid()",
    "a dict's keys in a loop": "def f(y):\n    for x in {y: Base()}:\n        x.valid()",
    "unknown type": "def f(x, y: Any):\n    x.valid()\n    y.valid()",
    "maybe another type": "def f(x: Base | int):\n    x.valid()",
    "a test of the mistake": "import pytest\nwith pytest.warns(Warning):\n    Base().valid()",
}  # fmt: skip


def execute(source, monkeypatch):
    program = types.ModuleType("checked_program")
    monkeypatch.setitem(sys.modules, program.__name__, program)
    exec(compile(source, "program.py", "exec", dont_inherit=True), vars(program))
    if hasattr(program, "Net"):
        program.Net().state_dict()


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """The findings for each case. One run for all reads the layers' source once."""
    from burngen.static.check.findings import check

    folder = tmp_path_factory.mktemp("programs")
    cases = [*MISTAKES.values(), *NEAR_MISSES.values()]
    for at, case in enumerate(cases):
        (folder / f"case_{at}.py").write_text(START + case + "\n")
    found = {case: [] for case in cases}
    for mistake in check([folder])[1]:
        at, line, message = re.search(r"case_(\d+).py:(\d+): (.*)", mistake).groups()
        found[cases[int(at)]].append((int(line), message))
    return found


@pytest.mark.parametrize("case", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_found_at_its_line(case, findings, monkeypatch):
    lines = enumerate((START + case).splitlines(), 1)
    ((line, words),) = [(at, text.partition("# ! ")[2]) for at, text in lines if "# !" in text]
    assert [at for at, _ in findings[case]] == [line]
    assert words in findings[case][0][1]
    with pytest.raises((bg.BurngenError, bg.BurngenWarning), match=r"Net|Mid|Base|loses it"):
        execute(START + case, monkeypatch)


@pytest.mark.parametrize("case", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_correct_code_gets_no_word(case, findings, monkeypatch):
    execute(START + case, monkeypatch)
    assert findings[case] == []


SMALL = textwrap.dedent("""\
    import burngen as bg
    open("ran", "w")

    @bg.module
    class Net:
        w = bg.Param([1.0])  # é
""")


@pytest.mark.parametrize(
    "data",
    [SMALL.encode(), SMALL.replace("\n", "\r\n").encode("utf-8-sig"), SMALL.encode()[:-1]],
    ids=["plain", "windows", "unended"],
)
def test_the_command_reports_and_runs_nothing(run, tmp_path, data):
    (tmp_path / "net.py").write_bytes(data)
    printed = run("check", "net.py", ".", status=1)
    assert printed.out.startswith("net.py:6: Net.w holds parameters but is a class attribute")
    assert (printed.out.count("\n"), printed.err) == (1, "1 mistake in 1 file.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["net.py"]


def test_types_are_followed_through_imports(run, tmp_path):
    (tmp_path / "net.py").write_text(SMALL.replace("w = bg.Param([1.0])", "w: bg.Param"))
    (tmp_path / "use.py").write_text("from net import Net as N\n\nmodel = N(1)\nmodel.valid()\n")
    assert run("check", "net.py") == ("", "")
    assert run("check", "use.py", status=1).out.startswith("use.py:4: valid() returns a new")


def test_lines_count_a_block_that_was_generated_in_place(run, tmp_path):
    file = tmp_path / "net.py"
    file.write_text(SMALL.replace("w = bg.Param([1.0])", "w: bg.Param") + "\nNet(1).valid()\n")
    run("gen", "--in-place", file)
    line = file.read_text().splitlines().index("Net(1).valid()") + 1
    assert line > 20
    assert re.findall(r"net.py:(\d+)", run("check", file, status=1).out) == [str(line)]


def test_a_mistake_in_a_template_is_found_in_the_template(run, tmp_path):
    source = "import burngen as bg\n@bg.module(derive=['own.py.jinja'])\nclass Net: ...\n"
    (tmp_path / "net.py").write_text(source)
    (tmp_path / "own.py.jinja").write_text("def title(self):\n    return '{{ name }}'\n")
    run("check", "net.py")
    (tmp_path / "own.py.jinja").write_text("def title(self):\n    return '{{ nmae }}'\n")
    assert re.match(r".*own.py.jinja:2: .*nmae", run("check", "net.py", status=1).out)


def test_bad_input_exits_2(run, tmp_path):
    (tmp_path / "broken.py").write_text("x = 1\nclass (:\n")
    assert run("check", "broken.py", status=2).err.startswith("broken.py:2: syntax error")
    assert run("check", "absent.py", status=2).err.startswith("absent.py:1: no such file")


CALLS = {
    "to_device": "*net.devices()",
    "fork": "*net.devices()",
    "map": "abs",
    "load_file": "'net.bpk'",
}
CALLS |= {"load_record": "net.into_record()", "clone": "new_ids=True"}
CALLS |= dict.fromkeys(["valid", "train", "no_grad", "detach", "freeze", "unfreeze"], "")
CALLS |= dict.fromkeys(["quantize_weights", "num_params", "state_dict"], "")


@pytest.mark.parametrize("method", CALLS)
def test_a_discarded_result_is_reported_if_it_warns(backend, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    bg.nn.Linear(2, 2).save_file("net.bpk")
    source = f"from burngen import nn\nnet = nn.Linear(2, 2)\nnet.{method}({CALLS[method]})\n"
    (tmp_path / "use.py").write_text(source)
    with warnings.catch_warnings(record=True, action="always") as caught:
        exec(source, {})
    # A generated method does not look at its caller, so only `check` sees this one.
    assert main(["check", "use.py"]) == len(caught) + (method == "load_record")
