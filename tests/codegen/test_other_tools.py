"""What formatters, linters and git do to written files is no edit, and an edit is never lost."""

import re
import sys

import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.derive import fingerprints
from tests.codegen.project import burngen, imported, python

MODEL = '''\
from burngen import nn
import burngen as bg


@bg.module
class Empty(bg.Module):
    pass


@bg.config
class Nothing(bg.Config): ...


@bg.module(derive=["size.jinja"])
class Net(bg.Module):
    """A net."""

    layers_with_a_name_that_is_long_enough_for_its_calls_to_wrap: list[nn.Linear]
    later: "Later | None"
    head: nn.Linear


@bg.module
class Later(bg.Module):
    weight: bg.Param
'''
FILES = {
    "pyproject.toml": f'[project]\nrequires-python = ">=3.{sys.version_info.minor}"\n',
    "app/model.py": MODEL,
    "app/plain.py": "import sys\nimport os\nNAMES = ( 'a', os, sys )\n",
    "app/size.jinja": "def size(self):\n  return len( '{{ name }}' )  #why\n",
}
GROWN = "    head: nn.Linear", "    tail: nn.Linear\n    head: nn.Linear"


def ruff(*argv):
    def run(project):
        pytest.importorskip("ruff")
        assert python("-m", "ruff", *argv, "--no-cache", "--quiet", ".").returncode == 0

    return run


def replacing(pattern, new, files="*.py"):
    def run(project):
        for path in project.root.rglob(files):
            path.write_bytes(re.sub(pattern, new, path.read_bytes()))

    return run


def both(*tools):
    return lambda project: [tool(project) for tool in tools]


CRLF = replacing(rb"\r?\n", b"\r\n", "*.*")
TOOLS = {
    "git": CRLF,
    "quotes": replacing(rb'(?<!")"([^"\n]+)"(?!")', rb"'\1'"),
    "ruff format": ruff("format", "--config=format.indent-style='tab'"),
    "ruff format, told to": both(replacing(rb" *# fmt: o.*\n", b""), ruff("format")),
    "ruff --fix": ruff("check", "--fix-only"),
    "ruff --fix for 3.14": ruff("check", "--fix-only", "--target-version=py314"),
    "every rule": ruff(
        *("check", "--fix-only", "--select=ALL", "--preview", "--unsafe-fixes", "--ignore=ANN,PLR"),
        "--config=lint.isort.combine-as-imports=true",
    ),
}


def edit(project, name, old, new):
    """Change the first place, in whatever indentation and line ends the file has by now."""
    text = project.read(name).decode()
    indent = "\t" if "\n\t" in text else "    "
    old, new = (one.replace("    ", indent) for one in (old, new))
    assert old in text
    end = "\r\n" if "\r" in text else "\n"
    project.write({name: text.replace(old, new.replace("\n", end), 1).encode()})


@pytest.mark.parametrize("tool", TOOLS)
def test_a_block(project, tool):
    project.write(FILES)
    project.gen("--in-place", "app")
    written = project.read("app/model.py")
    TOOLS[tool](project)
    tidied = project.tree()
    assert tidied["app/model.py"] != written
    project.gen("--in-place", "app", "--check")
    project.gen("--in-place", "app")
    assert burngen("check", "app") == (0, "", "")
    assert project.tree() == tidied
    project.gen("app")

    edit(project, "app/model.py", *GROWN)
    grown = project.tree("app")
    edit(project, "app/model.py", "self.head.visit(visitor)", "self.head.visit(None)")
    assert "Net were edited by hand" in burngen("gen", "--in-place", "app").err
    project.write({"app/model.py": grown["model.py"]})
    project.gen("--in-place", "app")
    assert b"self.tail.visit(visitor)" in project.read("app/model.py")
    project.gen("--remove", "app")
    assert b"def " not in project.read("app/model.py")
    compile(project.read("app/model.py"), "model.py", "exec")


def test_a_block_runs_after_every_tool(backend, project):
    project.write(FILES)
    project.gen("--in-place", "app")
    for name in ("quotes", "ruff --fix", "every rule", "ruff format", "git"):
        TOOLS[name](project)
    with imported(project.root / "app", "model") as model:
        net = model.Net([nn.Linear(1, 1)], model.Later(bg.Param([1.0])), nn.Linear(2, 2))
        assert net.load_record(net.into_record()).num_params() == 9
        assert net.size() == 3 and model.Empty().num_params() == 0
        assert model.Net.visit.__wrapped__.__code__.co_filename == model.__file__


@pytest.mark.parametrize("tool", TOOLS)
def test_a_copy(project, tool):
    project.write(FILES)
    ruff("check", "--fix-only", "--select=ALL", "--ignore=I,PIE")(project)
    project.gen("app")
    TOOLS[tool](project)
    tidied = project.tree("generated")
    project.write(FILES | {"app/plain.py": FILES["app/plain.py"] + "MORE = 1\n"})
    edit(project, "app/model.py", *GROWN)
    before = project.tree("app")
    project.gen("app")
    assert b"self.tail.visit(visitor)" in project.read("generated/app/model.py")
    assert project.read("generated/app/plain.py") == before["plain.py"]
    assert project.tree("generated").keys() == tidied.keys()


@pytest.mark.parametrize("tool", ["git", "quotes", "ruff --fix for 3.14", "every rule"])
def test_a_copy_that_is_current_is_left_to_the_tools(project, tool):
    project.write(FILES)
    project.gen("app")
    TOOLS[tool](project)
    tidied = project.tree("generated/app")
    project.gen("app", "--check")
    project.gen("app")
    assert project.tree("generated/app") == tidied
    edit(project, "generated/app/model.py", "self.head.visit(visitor)", "self.head.visit(None)")
    assert "kept as model.py.edited" in burngen("gen", "app").err


def test_line_ends_leave_the_manifest_as_it_is(project):
    project.write(FILES)
    project.gen("app")
    CRLF(project)
    before = project.tree()
    project.gen("app")
    assert project.tree() == before


@pytest.mark.parametrize(
    ("old", "new"), [(b"import a\nimport b\n", b"import b\nimport a\n"), (b"a\r\n", b"a\n")]
)
def test_a_small_change_of_an_original_reaches_its_copy(project, old, new):
    project.write({"app/x.py": old})
    project.gen("app")
    project.write({"generated/app/x.py": old.replace(b" ", b"  "), "app/x.py": new})
    project.gen("app")
    assert project.read("generated/app/x.py") == new


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = (1,)", "x = (1)"),
        ("x = 1", "x = 1.0"),
        ("x = 1", "x = True"),
        ("x = 'a'", "x = a"),
        ("x = 'a b'", "x = 'a  b'"),
        ("x: Literal['1']", "x: Literal[1]"),
        ("x = 1", "x = 1  # Mine."),
        ("x = 1  # noqa: A1", "x = 1  # noqa: A1  # Mine."),
        ("def f(*, a): ...", "def f(*, a=None): ..."),
        ("def f():\n 'One.'", "def f():\n 'Two.'"),
        ("if a:\n b\nc", "if a:\n b\n c"),
        ("for a in b:\n c", "for a in b:\n c\n return"),
        ("match a:\n case None: b", "match a:\n case False: b"),
        ("import a", "import a, b"),
        ("from a import b", "from .a import b"),
    ],
)
def test_small_edits_are_edits(first, second):
    digests = fingerprints.of_python(first), fingerprints.of_python(second)
    assert None not in digests and digests[0] != digests[1]


def test_a_crate(project):
    def write():
        model = nn.Sequential(nn.Linear(2, 2), nn.Relu())
        return export.to_burn(model, "crate", Tensor.ones((1, 2)))

    write()
    clean = project.read("crate/src/lib.rs")
    replacing(rb",\n *([)}])", rb" \1", "*.rs")(project)
    replacing(rb"    ", b"\t", "*.rs")(project)
    replacing(rb'"', b"'", "*.md")(project)
    for files in ("*.rs", "*.md", "*.toml", "*.json"):
        replacing(rb"\n", b"\r\n", files)(project)
    write()
    assert project.read("crate/src/lib.rs") == clean
    for name, old, new in [
        ("src/lib.rs", "pub struct", "// Mine.\npub struct"),
        ("Cargo.toml", '"0.1', '"0.2'),
        ("README.md", "To train", "To tune"),
    ]:
        intact = project.read(f"crate/{name}")
        edit(project, f"crate/{name}", old, new)
        with pytest.raises(bg.ExportError, match="not as an export wrote it"):
            write()
        project.write({f"crate/{name}": intact})
