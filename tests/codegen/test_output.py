"""What `burngen gen` writes, removes and leaves alone."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.codegen.project import NET, burngen

APP = {
    "app/__init__.py": "from .net import Net\n",
    "app/net.py": NET,
    "app/parts/head.py": NET,
    "app/data/table.bin": b"\x00\xff\r\n",
    "app/py.typed": "",
}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links and permission bits")


def refused(project, *argv):
    before = project.tree()
    result = burngen("gen", *argv)
    assert (result.status, result.out) == (2, "")
    assert project.tree() == before
    return result.err


def findings(project, *argv):
    before = project.tree()
    result = burngen("gen", *argv, "--check")
    assert project.tree() == before
    found = [line.split(": ")[:2] for line in result.err.splitlines()[:-1]]
    assert result.status == (1 if found else 0)
    return {place.removeprefix("generated/").removesuffix(":1"): state for place, state in found}


def test_a_package_is_copied_whole_without_caches(project):
    project.write(APP | {"app/__pycache__/net.pyc": "", "app/.git/x": "", "app/env/pyvenv.cfg": ""})
    assert project.gen("app").out == "generated: 5 written\n"
    copies = {name: data for name, data in project.tree("generated").items() if data is not None}
    assert copies.keys() == APP.keys() | {".burngen.json"}
    for name in APP:
        assert (copies[name] == project.read(name)) == (APP[name] != NET)


def test_the_same_input_gives_the_same_bytes(project, monkeypatch):
    project.write(APP | {"solo.py": NET})
    project.gen("app", "solo.py", "-o", "one")
    monkeypatch.chdir("app")
    project.gen(project.root / "solo.py", ".", "../solo.py", "-o", "../two")
    assert project.tree("one") == project.tree("two")


def test_a_second_run_touches_nothing(project):
    def stamps():
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path().rglob("*")}

    project.write(APP)
    project.gen("app")
    before = stamps()
    assert project.gen("app").out == "generated: 5 up to date\n"
    project.gen("generated/app")
    assert stamps() == before


def test_check_finds_what_gen_then_mends(project):
    project.write(APP)
    assert findings(project, "app") == dict.fromkeys(APP, "missing")
    project.gen("app")
    assert findings(project, "app") == {}
    project.write({"app/net.py": NET + "    size: int\n", "app/py.typed": "x", "app/new.py": ""})
    shutil.rmtree("app/parts")
    shutil.rmtree("app/data")
    assert findings(project, "app") == {
        "app/net.py": "stale",
        "app/py.typed": "stale",
        "app/new.py": "missing",
        "app/parts/head.py": "orphaned",
        "app/data/table.bin": "orphaned",
    }
    assert project.gen("app").out == "generated: 3 written, 2 removed, 1 up to date\n"
    project.gen("app", "-o", "fresh")
    assert project.tree("generated") == project.tree("fresh")


def test_inputs_share_an_output_folder(project):
    project.write(APP | {"a.py": NET, "b.py": NET, "far/c.py": NET})
    for path in ("app", "a.py", "b.py", "far/c.py"):
        project.gen(path)
    assert findings(project, "a.py") == findings(project, "app", "b.py", "far/c.py") == {}
    Path("b.py").unlink()
    shutil.rmtree("far")
    assert findings(project, "a.py") == {"b.py": "orphaned"}
    project.gen("a.py")
    assert {path.name for path in Path("generated").glob("[!.]*")} == {"app", "a.py", "c.py"}


def test_two_inputs_with_one_name(project):
    project.write({"one/net.py": NET, "two/net.py": NET + "    size: int\n"})
    assert "would both be generated/net.py" in refused(project, "one/net.py", "two/net.py")
    project.gen("one/net.py")
    assert "this copy was made from" in refused(project, "two/net.py")
    Path("generated/net.py").unlink()
    project.gen("two/net.py")


@pytest.mark.parametrize("name", ["app/net.py", "app/__init__.py", "app/data/table.bin"])
@pytest.mark.parametrize("generated_before", [False, True])
def test_a_file_of_the_users_is_never_overwritten(project, name, generated_before):
    project.write(APP)
    if generated_before:
        project.gen("app")
    project.write({f"generated/{name}": "mine = 1\n", "app/more.py": NET})
    assert refused(project, "app").startswith(f"generated/{name}:1: burngen did not write")


def test_a_file_of_the_users_is_never_removed(project):
    project.write(APP)
    project.gen("app")
    project.write({"generated/app/notes.py": "mine = 1\n", "generated/app/py.typed": "mine"})
    Path("app/py.typed").unlink()
    assert findings(project, "app") == {}
    project.gen("app")
    assert project.read("generated/app/notes.py") == b"mine = 1\n"
    assert project.read("generated/app/py.typed") == b"mine"


def test_edits_to_a_copy_are_kept_beside_it(project):
    project.write({"net.py": NET})
    project.gen("net.py")
    clean = project.read("generated/net.py")
    for backup in ("net.py.edited", "net.py.edited-2"):
        edited = clean + f"# {backup}\n".encode()
        project.write({"generated/net.py": edited})
        assert findings(project, "net.py") == {"net.py": "stale"}
        warning = f"generated/net.py:1: warning: edited by hand; kept as {backup}\n"
        assert burngen("gen", "net.py") == (0, "generated: 1 written\n", warning)
        assert project.read(f"generated/{backup}") == edited
        assert project.read("generated/net.py") == clean


def test_copies_are_recognised_without_the_manifest(project):
    project.write(APP)
    project.gen("app")
    Path("generated/.burngen.json").unlink()
    assert findings(project, "app") == {}
    Path("app/parts/head.py").unlink()
    assert findings(project, "app") == {"app/parts/head.py": "orphaned"}


@pytest.mark.parametrize(
    "text", ["", "[]", '{"a": 1}', '{"a": {"source": "a", "files": {"a/../../net.py": ""}}}']
)
def test_a_damaged_manifest(project, text):
    project.write({"net.py": NET, "generated/.burngen.json": text})
    assert refused(project, "net.py").startswith("generated/.burngen.json:1: this list")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["app/net.py", "-o", "app"], "app/net.py:1: this file is an input"),
        (["app", "-o", "."], "app/net.py:1: this file is an input"),
        (["app", "-o", "app"], "app:1: this input is also the output folder"),
        (["app", "absent.py"], "absent.py:1: no such file or folder"),
        (["app/py.typed"], "app/py.typed:1: expected a Python file"),
        (["app/net.py", "-o", "app/py.typed"], "app/py.typed/net.py:1: cannot write this file"),
    ],
)
def test_bad_paths(project, argv, message):
    project.write(APP)
    assert refused(project, *argv).startswith(message)


def test_an_output_folder_inside_the_input_is_skipped(project):
    project.write(APP)
    for output in ("app/one", "app/one", "app/two"):
        project.gen("app", "-o", output)
    assert project.tree("app/one") == project.tree("app/two")
    assert findings(project, "app", "-o", "app/one") == {}


@posix
def test_links_and_permissions(project):
    project.write(APP)
    Path("app/loop").symlink_to(".")
    Path("app/linked.py").symlink_to("net.py")
    Path("app/net.py").chmod(0o755)
    project.gen("app")
    assert project.read("generated/app/linked.py") == project.read("generated/app/net.py")
    assert not Path("generated/app/loop").exists()
    assert Path("generated/app/net.py").stat().st_mode & 0o100
    Path("generated/net.py").symlink_to("../app/net.py")
    assert "this file is an input" in burngen("gen", "app/net.py").err


def test_a_full_disk_leaves_the_output_as_it_was(project, monkeypatch):
    project.write(APP)
    project.gen("app")
    project.write({"app/net.py": NET + "    size: int\n", "app/z/last.txt": "too much"})

    def fail_last(descriptor):
        if os.fstat(descriptor).st_size == len("too much"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_last)
    assert "last.txt:1: cannot write this file: No space left" in refused(project, "app")
