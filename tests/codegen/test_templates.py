"""Users' templates and configs: the decorator, `show`, copies and in-place output all agree."""

import contextlib
import inspect
import traceback

import pytest

import burngen as bg
from burngen.errors import DefinitionError
from tests.codegen.project import HEAD, burngen, imported, python

PENALTY = '''\
# The sum of squares of {{ name }}'s parameters.
def penalty(self):
    """One term
    for each child."""
    total = bg.Tensor(0.0)
    {% for field in fields if field.kind == "child" %}
    total = total + (self.{{ field.name }} ** 2).sum()
    {% endfor %}
    return total

KINDS = "{{ name }}: {{ fields | map(attribute='kind') | join(' ') }}"

@functools.cached_property
def label(self):
  if self.__size():
    return "{{ name }}/" + super().describe()

def __size(self):
    return {{ fields | length }}
'''
MODEL = """\
import functools
import burngen as bg
from burngen import Module, Param, Tensor, module

class Described(Module):
    def describe(self):
        return "described"

@module(derive=["templates/penalty.py.jinja"])
class Net(Described):
    a: Param
    b: Param | None = None

@bg.module
class Wider(Net):
    c: list[Param] = bg.field(default_factory=list)
    d: dict[str, Param] = bg.field(default_factory=dict)
    e: Tensor | None = None
    f: list[int] = bg.field(default_factory=list)
    g: Param = bg.field(default_factory=lambda: Param([3.0]))

@module
class Own(Net):
    def penalty(self):
        return "mine"

@module
class Same(Own):
    pass

@bg.config
class NetConfig(bg.Config):
    size: int
    inner: "NetConfig | None" = None

@bg.config
class WiderConfig(NetConfig):
    depth: int = 2

@module
class Configured(Module):
    config: WiderConfig
"""
CLASSES = ["Net", "Wider", "Own", "Same", "NetConfig", "WiderConfig", "Configured"]
TEMPLATED = HEAD + '@module(derive=["t.jinja"])\nclass Net(Module):\n    weight: Param\n'


@pytest.mark.parametrize(
    ("way", "indent"),
    [("decorator", "    "), ("copy", "    "), ("in place", "\t"), ("in place", "  ")],
)
def test_every_way_gives_the_same_classes(project, way, indent):
    template = PENALTY.replace("\n", "\r\n").encode("utf-8-sig")
    original = MODEL.replace("    ", indent).encode()
    project.write({"app/model.py": original, "app/templates/penalty.py.jinja": template})
    shown = {name: burngen("show", f"app/model.py:{name}").out for name in CLASSES}
    if way != "decorator":
        project.gen("app", *["--in-place"] * (way == "in place"))
    with imported(project.root / ("generated/app" if way == "copy" else "app"), "model") as model:
        weight = bg.Param([1.0, 2.0])
        assert model.Net(weight).penalty().item() == 5
        assert model.Wider(weight).penalty().item() == 14
        assert model.Wider.KINDS == "Wider: child optional list nested tensor constant child"
        assert model.Own(weight).penalty() == model.Same(weight).penalty() == "mine"
        assert model.Same(weight).label == "Same/described"
        assert model.Net.penalty.__qualname__ == "Net.penalty"
        data = {"size": 1, "inner": {"size": 2, "inner": None}, "depth": 2}
        assert model.WiderConfig(1, model.NetConfig(2)).to_dict() == data
        assert model.WiderConfig.from_dict(data).inner == model.NetConfig(2)
        for function in (model.Wider.penalty, model.WiderConfig.to_dict):
            assert (function.__code__.co_filename == model.__file__) == (way != "decorator")
        if indent == "    ":
            assert {name: bg.source(getattr(model, name)) for name in CLASSES} == shown
    assert "config: _bg.Constant" in shown["Configured"]
    project.gen("app", "--remove")
    assert project.read("app/model.py") == original


def test_generated_files_need_neither_jinja_nor_the_template(project):
    project.write({"model.py": MODEL, "templates/penalty.py.jinja": PENALTY})
    project.gen("model.py")
    script = "import sys; sys.modules['jinja2'] = None; from model import *; "
    script += "print(Net(Param([2.0])).penalty().item(), NetConfig(1).to_dict())"
    result = python("-c", script, cwd="generated")
    assert (result.stdout, result.stderr) == ("4.0 {'size': 1, 'inner': None}\n", "")


def test_a_subclass_elsewhere_renders_the_template_again(project):
    child = HEAD + "from app.model import Net\n@module\nclass Child(Net):\n    pass\n"
    project.write({"app/model.py": TEMPLATED, "app/t.jinja": 'NAME = "{{ name }}"', "b.py": child})
    project.gen("--in-place", "app")
    with imported(project.root, "b") as b:
        assert (b.Net.NAME, b.Child.NAME) == ("Net", "Child")
    assert burngen("show", "b.py", "--method", "NAME").out == 'NAME = "Child"\n'


def test_a_template_sees_the_true_kind_of_a_field_that_gen_could_not_tell(project):
    model = TEMPLATED.replace("@", "Item = eval('Param')\n@").replace(": Param", ": Item")
    project.write({"model.py": model, "t.jinja": 'KIND = "{{ fields[0].kind }}"'})
    project.gen("--in-place", "model.py")
    assert b'KIND = "nested"' in project.read("model.py")
    with imported(project.root, "model") as model:
        assert model.Net.KIND == "child"


def test_debugging_shows_a_templates_lines(project):
    project.write({"model.py": TEMPLATED, "t.jinja": "def fail(self):\n    return 1 / 0\n"})
    with imported(project.root, "model") as model, pytest.raises(ZeroDivisionError) as caught:
        assert inspect.getsource(model.Net.fail) == "def fail(self):\n    return 1 / 0\n"
        model.Net(bg.Param([1.0])).fail()
    assert "return 1 / 0" in "".join(traceback.format_exception(caught.value))


LOOP = "{# A comment. #}\ndef ok(self):\n{% for i in range(5) %}\n    pass\n{% endfor %}\n"
MISTAKES = {
    "jinja": ("{% for %}", 6, "Expected an expression"),
    "variable": ("x = {{ nmae }}", 6, "'nmae' is undefined"),
    "attribute": ("\nx = {{ fields[0].annotation }}", 7, "no attribute 'annotation'"),
    "exception": ("x = {{ 1 / (fields | length - 1) }}", 6, "ZeroDivisionError"),
    "sandbox": ("x = {{ name.__class__.__mro__ }}", 6, "unsafe"),
    "globals": ("x = {{ cycler.__init__.__globals__.os.mkdir('ran') }}", 6, "unsafe"),
    "include": ("{% include 'model.py' %}", 6, "no loader"),
    "python": ("def f(self):\n    return {{ name }} +\n", 7, "renders as `return Net +`"),
    "outside a function": ("x = (yield)", 6, "no Python"),
    "statement": ("open('ran', 'w')", 6, "no member of a class"),
    "new field": ("size: int = 1", 6, "no member of a class"),
    "generated member": ("\ndef visit(self, v): ...", 7, "visit is a built-in member"),
    "method": ("def save_file(self): ...", 6, "save_file is a built-in member"),
    "constructor": ("def __init__(self): ...", 6, "__init__ is a built-in member"),
    "field": ("weight = 1", 6, "weight is a field of Net"),
    "marker": ("# burngen: end\nx = 1", 6, "burngen's own"),
    "long string": ('x = """a\nb"""', 6, "only a docstring may span lines"),
    "encoding": ("x = 'caf\xe9'", 6, "save this template as UTF-8"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_names_the_templates_line(project, case):
    text, line, message = MISTAKES[case]
    project.write({"model.py": TEMPLATED, "t.jinja": (LOOP + text).encode("latin-1")})
    before = project.tree()
    for argv in (["show"], ["gen"], ["gen", "--in-place"]):
        result = burngen(*argv, "model.py")
        assert (result.status, result.out) == (2, "")
        assert result.err.startswith(f"t.jinja:{line}: ")
        assert message in result.err
    with pytest.raises(DefinitionError, match=rf"t\.jinja:{line}: ") as caught:
        contextlib.ExitStack().enter_context(imported(project.root, "model"))
    assert message in str(caught.value)
    assert project.tree() == before


def test_the_commands_do_not_run_what_a_template_renders(project):
    project.write({"model.py": TEMPLATED, "t.jinja": "x = open('ran', 'w')"})
    assert "x = open('ran', 'w')" in burngen("show", "model.py").out
    project.gen("--in-place", "model.py")
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("decorator", "message"),
    [
        ('module(derive=["gone.jinja"])', "model.py:2: there is no template at "),
        ('module(derive="t.jinja")', "model.py:2: derive= takes a list of paths"),
        ('module(derive=["t" + ".jinja"])', "model.py:2: derive= takes a list of paths"),
        ('module(derives=["t.jinja"])', "model.py:2: @module takes only derive="),
        ('module(derive=["t.jinja", "u.jinja"])', "u.jinja:1: x is a member that an earlier"),
    ],
)
def test_mistakes_in_the_decorator(project, decorator, message):
    project.write({"model.py": f"{HEAD}@{decorator}\nclass Net: pass\n"})
    project.write({"t.jinja": "x = 1", "u.jinja": "x = 2"})
    result = burngen("gen", "model.py")
    assert (result.status, result.err[: len(message)]) == (2, message)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("t.jinja", "1", "2", "t.jinja has changed"),
        ("model.py", '(derive=["t.jinja"])', "", "t.jinja has changed"),
        ("model.py", "size: int", "size: int\n    depth: int", r"Settings\.depth has changed"),
        ("model.py", ": Param\n", ": Param\n    def map(self, f): ...\n", r"Net\.map is defined"),
        ("model.py", ": Param\n", ": Param\n    def one(self): ...\n", r"Net\.one is defined"),
    ],
    ids=["template", "decorator", "config", "hidden method", "hidden member of a template"],
)
def test_a_stale_block_never_runs(project, file, old, new, message):
    config = "from burngen import config\n@config\nclass Settings:\n    size: int\n"
    project.write({"model.py": TEMPLATED + config, "t.jinja": "def one(self):\n    return 1\n"})
    project.gen("--in-place", "model.py")
    project.write({file: project.read(file).decode().replace(old, new, 1)})
    with pytest.raises(DefinitionError, match=f"{message}.*`burngen gen` again"):
        contextlib.ExitStack().enter_context(imported(project.root, "model"))
    assert burngen("gen", "--in-place", "--check", "model.py").status == 1
    project.gen("--in-place", "model.py")
    with imported(project.root, "model") as model:
        assert model.Net(bg.Param([1.0])).num_params() == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("    a: int\n    save: bool\n", "model.py:5: C.save has the name of a Config method"),
        ("    a: list[int] = []\n", "model.py:4: C.a has a list as its default"),
        ("    if input():\n        a: int\n", "model.py:5: C.a is declared under a condition"),
    ],
)
def test_mistakes_in_a_config_are_located(project, body, message):
    project.write({"model.py": f"import burngen as bg\n@bg.config\nclass C(bg.Config):\n{body}"})
    result = burngen("show", "model.py")
    assert (result.status, result.err[: len(message)]) == (2, message)
