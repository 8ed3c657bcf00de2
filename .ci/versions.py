"""Run the core tests at both ends of what pyproject.toml admits.

`oldest` is the first Python of the classifiers, with every dependency at its floor. `newest` is the
last, with the newest dependencies. Name one to run it alone. An end whose Python cannot be had is
skipped, and in CI it fails.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
REQUIREMENTS = [*PROJECT["dependencies"], *EXTRAS["jax"], *EXTRAS["onnx"]]
PYTHONS = [line.rpartition(" ")[2] for line in PROJECT["classifiers"] if ":: Python :: 3." in line]
TOOLS = ["cloudpickle", "hypothesis", "ipython", "optax", "pytest", "safetensors"]
TOOLS += [one for one in EXTRAS["dev"] if one.startswith("ruff")]
TESTS = [
    "tests/cli",
    "tests/codegen",
    "tests/core",
    "tests/export/test_operations.py",
    "tests/export/test_refusals.py",
    "tests/nn/test_layers.py",
    "tests/optim",
    "tests/record/test_bad_files.py",
    "tests/record/test_pytorch.py",
    "tests/record/test_round_trip.py",
    "tests/record/test_stored.py",
    "tests/tensor",
    "tests/test_imports.py",
    "tests/test_public_api.py",
    "tests/transforms",
]


def floor(requirement: str) -> str:
    if ">=" not in requirement:
        sys.exit(f"pyproject.toml: {requirement} has no lowest version")
    return requirement.replace(">=", "==")


def succeeds(*command: str | Path) -> bool:
    found = shutil.which(command[0])
    return bool(found) and subprocess.run(command, capture_output=True).returncode == 0


def provide(folder: Path, version: str) -> bool:
    """See that `folder` is an environment of that Python, from the path or from conda-forge."""
    is_right = f"import sys; sys.exit(not sys.version.startswith('{version}.'))"
    if succeeds(folder / "bin" / "python", "-c", is_right):
        return True
    running = "{}.{}".format(*sys.version_info) == version
    python = sys.executable if running else f"python{version}"
    conda = ["micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"]
    for command in ([python, "-m", "venv", folder], [*conda, folder, f"python={version}", "pip"]):
        shutil.rmtree(folder, ignore_errors=True)
        if succeeds(*command):
            return True
    shutil.rmtree(folder, ignore_errors=True)
    return False


def check(end: str) -> bool:
    """Set up one end, run the tests there, and print what happened."""
    folder = ROOT / ".envs" / end
    python = folder / "bin" / "python"
    version = PYTHONS[0 if end == "oldest" else -1]
    if not provide(folder, version):
        print(f"== {end}: found no Python {version}, on the path or by micromamba")
        return not os.environ.get("CI")
    wanted = map(floor, REQUIREMENTS) if end == "oldest" else REQUIREMENTS
    pip = [python, "-m", "pip", "--disable-pip-version-check"]
    steps = [
        [python, "--version"],
        [*pip, "install", "--quiet", "--upgrade", *wanted, *TOOLS],
        [*pip, "freeze"],
        [python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *TESTS],
    ]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    report = f"== {end}\n"
    for step in steps:
        done = subprocess.run(step, cwd=ROOT, env=env, capture_output=True, text=True)
        report += done.stdout + done.stderr
        if done.returncode:
            break
    print(report, flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    ends = sys.argv[1:] or ["oldest", "newest"]
    if not set(ends) <= {"oldest", "newest"}:
        sys.exit("usage: versions.py [oldest] [newest]")
    with ThreadPoolExecutor() as pool:
        sys.exit(not all(list(pool.map(check, ends))))
