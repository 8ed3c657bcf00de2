"""The wheel, the sdist and a git URL, each installed alone and used outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.package

ROOT = Path(__file__).resolve().parents[2]
LIMIT_MB = 160


def run(*command, cwd, status=0):
    hidden = ("PYTHONPATH", "BURNGEN_BACKEND")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def install(environment, *arguments):
    """A new environment without pip or setuptools, filled by the pip of this one."""
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=ROOT)
    python = environment / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", *arguments, cwd=ROOT)
    return python


@pytest.fixture(scope="module")
def files():
    """What git tracks or would track, so that changes not yet committed are tested too."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    return {name for name in listed.split("\0") if (ROOT / name).is_file()}


@pytest.fixture(scope="module")
def repository(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=All"]):
        run(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """Built in the checkout, where the junk is. The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def python(request, dist, repository, tmp_path_factory):
    target = dist.get(request.param, f"git+{repository.as_uri()}")
    environment = tmp_path_factory.mktemp(request.param) / "environment"
    yield install(environment, target)
    shutil.rmtree(environment)


def test_the_wheel_holds_the_package_its_templates_and_the_generated_layers(dist, files):
    expected = {name for name in files if name.startswith("burngen/")}
    expected |= {f"burngen/_{n}" for n in files if n.startswith(("templates/", "generated/nn/"))}
    with zipfile.ZipFile(dist["wheel"]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert "burngen/py.typed" in expected


def test_the_sdist_holds_the_project_and_no_junk(dist, files):
    with tarfile.open(dist["sdist"]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names - {"PKG-INFO"} == files - {".gitattributes"}


def test_the_main_job(python, tmp_path):
    shutil.copy(Path(__file__).with_name("main_job.py"), tmp_path)
    place, result = run(python, "main_job.py", cwd=tmp_path).splitlines()
    assert place == "<burngen __main__.Net>"

    burngen = python.with_name("burngen")
    assert "self.head.visit(visitor)" in run(burngen, "show", "main_job.py:Net", cwd=tmp_path)
    assert "blocks.0.weight" in run(burngen, "inspect", "net.bpk", cwd=tmp_path)
    run(burngen, "gen", "main_job.py", cwd=tmp_path)
    run(python, "-m", "burngen", "gen", "main_job.py", "--check", cwd=tmp_path)

    # The copy, and the built-in layers with it, must do without the generator.
    code = (
        "import runpy, sys; sys.modules.update(jinja2=None, libcst=None);"
        "runpy.run_path('generated/main_job.py', run_name='__main__')"
    )
    assert run(python, "-c", code, cwd=tmp_path).splitlines() == ["generated/main_job.py", result]


def test_selecting_jax_says_what_to_install(python, tmp_path):
    message = run(
        python, "-c", "import burngen; burngen.set_backend('jax')", cwd=tmp_path, status=1
    )
    assert "burngen[jax]" in message.splitlines()[-1]


def test_the_environment_is_small(python):
    """Every file in it counts, bytecode too. The interpreter is a link, and pip is not there."""
    found = (Path(top, name) for top, _, names in os.walk(python.parents[1]) for name in names)
    megabytes = sum(path.lstat().st_size for path in found) / 1e6
    print(f"burngen and its dependencies take {megabytes:.1f} MB")
    assert megabytes <= LIMIT_MB


def test_an_editable_install_reads_the_folders_of_the_checkout(repository, tmp_path):
    python = install(tmp_path / "environment", "--no-compile", "--editable", repository)
    code = "from burngen.derive.resources import folder as f; print(f('templates'), f('generated'))"
    printed = run(python, "-c", code, cwd=tmp_path)
    assert printed == f"{repository / 'templates'} {repository / 'generated'}\n"


def test_a_pyinstaller_build_finds_the_templates_the_layers_and_the_kernels(dist, tmp_path):
    python = install(tmp_path / "environment", dist["wheel"], "pyinstaller")
    (tmp_path / "app.py").write_text(
        "import sys, burngen as bg\n"
        "layer = bg.nn.Linear(2, 3)\n"
        "print('jinja2' in sys.modules)\n"
        "@bg.module\n"
        "class Net(bg.Module):\n"
        "    layer: bg.nn.Linear\n"
        "print(Net(layer).load_file(Net(layer).save_file('net.bpk')).num_params())\n"
        "print(bg.nn.Relu()(bg.Tensor([-2.0, 3.0])).sum().item())\n"
    )
    run(python, "-m", "PyInstaller", "app.py", cwd=tmp_path)
    assert run(tmp_path / "dist" / "app" / "app", cwd=tmp_path).split() == ["False", "9", "3.0"]
