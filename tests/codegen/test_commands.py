"""`burngen show`, the entry point, and what both commands say about bad input."""

import os
import subprocess
import sys

import pytest

import burngen as bg
from tests.codegen.project import HEAD, NET, ROOT, burngen, python

TWO = NET + "\n\n@module\nclass Own(Net):\n    def visit(self, visitor):\n        pass\n"
VISIT = """\
@_bg.visiting
def visit(self, visitor: _bg.ModuleVisitor) -> None:
    self.weight.visit(visitor)
"""


def test_help_lists_the_commands():
    result = burngen("--help")
    assert result.status == 0
    assert all(command in result.out for command in ("gen", "show", "inspect", "convert"))
    assert "--check" in burngen("gen", "--help").out
    assert burngen().status == 2


def test_python_m_imports_nothing_that_it_does_not_use():
    result = python("-X", "importtime", "-m", "burngen", "--version")
    assert (result.returncode, result.stdout) == (0, f"burngen {bg.__version__}\n")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"libcst", "rich", "jinja2", "jax"}


def test_show_selects_classes_and_methods(project):
    project.write({"model.py": TWO})
    assert burngen("show", "model.py:Net", "--method", "visit") == (0, VISIT, "")
    assert burngen("show", "model.py", "--method", "visit").out == "# class Net\n" + VISIT
    first, second = (burngen("show", f"model.py:{name}").out for name in ("Net", "Own"))
    assert burngen("show", "model.py").out == f"# class Net\n{first}\n\n# class Own\n{second}"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (
            ["model.py:Nett"],
            "model.py:1: there is no @module class named Nett. The file has: Net, ",
        ),
        (["model.py:Own", "--method", "visit"], "model.py:10: Own.visit is not generated"),
        (["model.py", "--method", "forward"], "invalid choice: 'forward'"),
        (["plain.py"], "plain.py:1: no class in this file is decorated with @module"),
        (["absent.py:Net"], "absent.py:1: cannot read this file: No such file"),
        (["model.Nett"], "model.Nett:1: there is no such file or folder, and no such module"),
        (["plain.Net"], "plain.py:1: no class in this file is decorated"),
        ([".:Nett"], "no @module class named Nett. The folder has: Net, Own"),
    ],
)
def test_show_explains_what_it_cannot_show(project, argv, message):
    project.write({"model.py": TWO, "plain.py": "class Net: pass"})
    result = burngen("show", *argv)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_show_takes_folders_and_dotted_names_and_runs_nothing(project):
    trap = "open('ran', 'w')\n"
    project.write(
        {
            "pyproject.toml": "",
            "src/app/__init__.py": trap + "from .parts.net import Net as Model\n",
            "src/app/parts/__init__.py": trap,
            "src/app/parts/net.py": trap + NET,
            "src/app/twin.py": NET.replace("Net", "Twin"),
        }
    )
    names = ["app.parts.net", "app.parts.net.Net", "app.parts.net:Net", "app.parts", "app:Net"]
    for target in (*names, "app.Model", "app:Model", "src/app/parts", "src:Twin"):
        assert burngen("show", target, "--method", "visit") == (0, VISIT, ""), target
    titles = ("# class Net in src/app/parts/net.py\n", "# class Twin in src/app/twin.py\n")
    for target in ("src/app", "app", "."):
        shown = burngen("show", target, "--method", "visit").out
        assert shown == "\n\n".join(title + VISIT for title in titles)
    assert burngen("show", "burngen.nn.Linear").out == bg.source(bg.nn.Linear)
    assert not (project.root / "ran").exists()
    assert "app" not in sys.modules


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_show_highlights_on_a_terminal(project):
    project.write({"model.py": NET})
    reading, terminal = os.openpty()
    env = {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    command = [sys.executable, "-m", "burngen", "show", "model.py", "--method", "visit"]
    subprocess.run(command, stdout=terminal, env=env, check=True)
    shown = os.read(reading, 10_000)
    os.close(reading)
    os.close(terminal)
    assert b"\x1b[" in shown
    assert b"ModuleVisitor" in shown


BAD = {
    "syntax": ("def broken(:\n    pass\n", 2, "syntax error"),
    "open string": ("x = 1\ny = 'abc\n", 3, "syntax error: unterminated string"),
    "open bracket": ("x = (\n\n\n\ny = 2\nz = 3\n", 2, "syntax error"),
    "indentation": ("if True:\n    x = 1\n  y = 2\n", 4, "syntax error"),
    "missing base": ("from absent import Base\n@module\nclass Net(Base): ...", 4, "resolve Base"),
    "undefined base": ("@module\nclass Net(\n    Base,\n): ...", 4, "a base class of Net"),
    "computed base": ("@module\nclass Net(make()): ...", 3, "cannot resolve make()"),
    "base of a base": ("class A(Gone): ...\n@module\nclass Net(A): ...", 2, "resolve Gone"),
    "two bases in one name": (
        "if input():\n    class A: ...\nelse:\n    class A: ...\n@module\nclass Net(A): ...",
        7,
        "cannot resolve A",
    ),
    "base order": ("class A(Module): ...\n@module\nclass Net(Module, A): ...", 4, "order"),
    "reserved field": (
        "@module\nclass Net:\n    a: int\n    map: int\n",
        5,
        "Net.map has the name",
    ),
    "field order": ("@module\nclass Net:\n    a: int = 1\n    b: int\n", 5, "Net.b has no default"),
    "shared default": ("@module\nclass Net:\n    a: list[int] = []\n", 4, "default_factory"),
    "constant Param": (
        "from burngen import field\n@module\nclass Net:\n    a: Param = field(constant=True)\n",
        5,
        "Remove constant=True",
    ),
    "undecorated base": (
        "class A(Module):\n    a: Param\n@module\nclass Net(A): ...",
        5,
        "A.a is declared without @module",
    ),
    "mixin with a Param": (
        "class A:\n    a: Param\n@module\nclass Net(A): ...",
        5,
        "A.a is declared without @module",
    ),
    "called decorator": ("@module(1)\nclass Net: ...", 2, "takes only derive="),
    "container": ("@module\nclass Net(list[int]): ...", 3, "it is a container"),
    "conditional field": ("@module\nclass Net:\n    if input():\n        a: int\n", 5, "condition"),
    "conditional method": (
        "@module\nclass Net:\n    if input():\n        def map(self, f): ...\n",
        3,
        "Net.map is declared under a condition",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_source_is_located_and_nothing_is_written(project, case):
    body, line, message = BAD[case]
    project.write({"app/a.py": NET, "app/bad.py": HEAD + body})
    before = project.tree()
    for argv in (["gen", "app"], ["gen", "app", "--check"], ["show", "app/bad.py"]):
        result = burngen(*argv)
        assert (result.status, result.out) == (2, "")
        assert result.err.startswith(f"app/bad.py:{line}: ")
        assert message in result.err
    assert project.tree() == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NET.encode() + b"# caf\xe9\n", "model.py:7: this line is not valid utf-8"),
        (NET.encode("utf-16"), "model.py:1: this file has null bytes"),
        (b"# coding: klingon\n", "model.py:1: unknown encoding"),
        (NET + "_bg = 1\n", "model.py:7: the generated code needs the name _bg"),
        (NET + "x = " + "(" * 5000 + ")" * 5000, "model.py:7: syntax error: too many nested"),
    ],
    ids=["latin-1", "utf-16", "cookie", "_bg", "deep"],
)
def test_unusable_files(project, content, message):
    project.write({"model.py": content})
    result = burngen("gen", "model.py")
    assert result.status == 2
    assert result.err.startswith(message)


def test_the_faults_of_all_files_are_listed_once_each(project):
    user = HEAD + "from broken import Base\n@module\nclass Net(Base): ..."
    project.write({"app/a.py": user, "app/broken.py": "\nx = 1\ny = = 2", "app/c.py": "def"})
    places = [line.split(": ")[0] for line in burngen("gen", "app").err.splitlines()]
    assert places == ["app/broken.py:2", "app/c.py:1"]


def test_classes_that_inherit_from_each_other(project):
    for own, other in ("ab", "ba"):
        text = f"{HEAD}import {other}\n@module\nclass Net({other}.Net):\n    child: {other}.Net"
        project.write({f"{own}.py": text})
    assert burngen("gen", "a.py") == (2, "", "a.py:4: Net is among its own base classes.\n")


def test_none_of_the_users_code_runs(project):
    trap = "open('ran', 'w')"
    model = f"""
        {trap}
        from burngen import field, module
        from app import Base
        @module
        class Net(Base, option={trap}):
            a: "{trap}"
            b: list["{trap}"]
            c: {trap}
            d: int = field(default={trap}, kw_only={trap})
    """
    base = f"{trap}\nclass Base:\n    def __init_subclass__(cls):\n        {trap}\n"
    project.write({"app/__init__.py": base, "app/model.py": model})
    project.gen("app")
    assert "b: _bg.Nested" in burngen("show", "app/model.py").out
    assert not (project.root / "ran").exists()
    assert "app" not in sys.modules
