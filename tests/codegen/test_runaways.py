"""Source whose every line could double the work. Without the limits, these tests would not end."""

import cProfile

import pytest

from burngen.derive.sandbox import Sandbox
from burngen.errors import DefinitionError
from tests.codegen.project import burngen, imported

HEAD = "import burngen as bg\nfrom burngen import nn\n"
NET = "@bg.module\nclass Net(bg.Module):\n    part: {}\n"


def repeated(text, count):
    return "".join(text.replace("$0", str(n)).replace("$1", str(n + 1)) for n in range(count))


BRANCH = "    if on[$0]:\n        text = text.replace('$0', '')\n    text.encode()\n"
CLASS = "@bg.module\nclass C$1(bg.Module):\n    a: C$0\n    b: C$0\n"
PROGRAMS = {
    "branches": lambda n: "def f(text, on):\n" + repeated(BRANCH, n),
    "branches in a loop": lambda n: "def f(text, on):\n  while on:\n" + repeated(BRANCH, n),
    "a chain": lambda n: "def f(x):\n" + repeated("    x = x.strip()\n", 20 * n) + "    x.f()\n",
    "lists": lambda n: "a = b = [1]\n" + repeated("a = [a, a]\nb = b + b\n", n) + "a[0](b[0])\n",
    "sets": lambda n: "a = b = 1\n" + repeated("c = {a, b}\nb = {b, (a,)}\na = c\n", n) + "a.f()\n",
    "indices": lambda n: "def f(a):\n    a" + "[0]" * n + ".f()\n",
    "unions": lambda n: "A0 = int\n" + repeated("A$1 = A$0 | A$0\n", n) + NET.format(f"A{n}"),
    "classes": lambda n: "class C0(bg.Module): ...\n" + repeated(CLASS, n) + f"C1(C{n}()).f()\n",
    "fields": lambda n: (
        NET.format("int")
        + repeated("    f$0: 'nn.Linear'\n", 2 * n)
        + "    def __init__(self):\n        self.part = 1\n"
        + repeated("        self.f$0 = nn.Linear(1, 1)\n", 2 * n)
    ),
}


@pytest.mark.parametrize("command", ["check", "gen"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_twice_the_source_takes_about_twice_the_calls(project, name, command):
    def calls(size):
        project.write({"m.py": HEAD + PROGRAMS[name](size)})
        with cProfile.Profile() as profile:
            assert burngen(command, "m.py").status == 0
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # For the imports.
    assert calls(120) < 2.6 * calls(60)


def test_a_mistake_is_found_after_many_branches(project):
    body = repeated("    if on[$0]:\n        model = model.freeze('$0')\n", 24)
    project.write({"m.py": f"{HEAD}def f(model: nn.Linear, on):\n{body}    model.valid()\n"})
    assert burngen("check", "m.py").out.startswith("m.py:52: valid() returns a new module")


def test_what_is_found_inside_a_circle_is_not_taken_for_the_whole(project):
    """Asked from Ping, Pong seems to hold no parameters: they are those of Ping."""
    classes = (
        "@bg.module\nclass Ping:\n    pongs: 'list[Pong]'\n    weight: bg.Param\n"
        "@bg.module\nclass Pong:\n    ping: Ping\n"
        "@bg.module\nclass Net:\n    first = Ping()\n    second = Pong()\n"
    )
    project.write({"m.py": HEAD + classes})
    out = burngen("check", "m.py").out
    assert "Net.first holds parameters" in out and "Net.second holds parameters" in out


@pytest.mark.parametrize("alias", ["tuple[A$0, A$0]", "'list[A$0] | dict[str, A$0]'"])
def test_an_alias_that_doubles(project, alias):
    aliases = "A0 = int\n" + repeated(f"A$1 = {alias}\n", 30)
    project.write({"m.py": HEAD + aliases + NET.format("A30")})
    message = "Net.part has a type of more than 10,000 parts"
    for command, status in (("check", 1), ("show", 2), ("gen", 2)):
        result = burngen(command, "m.py")
        assert result.status == status
        assert (result.out + result.err).startswith(f"m.py:36: {message}")
    with pytest.raises(DefinitionError, match=message), imported(project.root, "m"):
        pass
    project.write({"c.py": f"{HEAD}{aliases}@bg.config\nclass Net:\n    part: A14\n"})
    if "'" not in alias:
        with pytest.raises(DefinitionError, match=message), imported(project.root, "c"):
            pass


def doubling(step):
    return (
        "{% set ns = namespace(x='ab') %}{% for _ in range(64) %}"
        f"{{% set ns.x = {step} %}}{{% endfor %}}{{{{ ns.x }}}}"
    )


RUNAWAYS = {
    "loops": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "a macro": "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
    "output": "{% for a in range(9999) %}" + "#" * 200 + "\n{% endfor %}",
    "a power": "{{ 9 ** (9 ** 9) }}",
    "a product": "{{ 'x' * 10 ** 11 }}",
    "a list": "{{ 10 ** 11 * [0] }}",
    "a filter": "{{ name | center(10 ** 11) }}",
    "a mapped filter": "{{ [name] | map('indent', 10 ** 11, true) | list }}",
    "a method": "{{ name.ljust(10 ** 11) }}",
    "a width": "{{ '%99999999999d' % 1 }}",
    "a given width": "{{ '{:{}}'.format(1, 10 ** 11) }}",
    "replacements": "{% set x = 'a' * 500000 %}{{ x.replace('a', x) }}",
    "joined text": doubling("ns.x ~ ns.x"),
    "nested lists": doubling("[ns.x, ns.x]"),
    "squares": doubling("ns.x * ns.x").replace("'ab'", "3"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_template(project, name):
    classes = repeated("@bg.module(derive=['t.jinja'])\nclass N$0:\n    size: int\n", 100)
    project.write({"m.py": HEAD + classes, "t.jinja": f"x = 1\n{RUNAWAYS[name]}\n"})
    result = burngen("check", "m.py")
    line = 1 if name == "output" else 2
    assert result.status == 1 and result.out.startswith(f"t.jinja:{line}: this template ")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RUNAWAYS["a power"], "more than 1,000,000"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
    ],
)
def test_every_way_of_rendering_refuses(project, text, cause):
    source = HEAD + "@bg.module(derive=['t.jinja'])\nclass Net:\n    size: int\n"
    project.write({"m.py": source, "t.jinja": text})
    for command in ("show", "gen"):
        result = burngen(command, "m.py")
        assert result.status == 2 and result.err.startswith("t.jinja:1: ") and cause in result.err
    with pytest.raises(DefinitionError, match=cause), imported(project.root, "m"):
        pass


def test_the_limits_leave_jinja_as_it_is():
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    text = """\
{% macro row(name, width=8) %}{{ caller(name.ljust(width)) }}{{ varargs }}{% endmacro %}
{% set ns = namespace(total=0) %}
{% set a, b = 2 ** 70, 10 ** 9 * 3 %}
{% set block | upper %}{{ "%05d %s" % (7, b) }} {{ "{:>6} {}".format("x", b) }}{% endset %}
{% for key, value in {"a": [1, [2]], "b": []} | dictsort if key is defined %}
  {% call(text) row(key) %}{{ text }}{{ loop.index }}{% endcall %}
  {% for item in value recursive %}{{ loop(item) if item is iterable else item }}{% endfor %}
{% else %}none{% endfor %}
{% for x in names[::-1] %}{% for y in names[1:] %}
{% set ns.total = ns.total + (x < y) %}
{% endfor %}{% endfor %}
{% filter indent(4) | replace("0", "o") %}{{ block }}
{{ names | map("upper") | select("ne", "F1") | join(", ") }}{% endfilter %}
{% with c = missing | default(a) %}{{ c }} {{ ns.total }} {{ "-" * 80 }}{% endwith %}
"""
    context = {"names": [f"f{n}" for n in range(100)]}
    options = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    expected = ImmutableSandboxedEnvironment(**options).from_string(text).render(context)
    assert Sandbox().render(text, context) == expected
