"""Runs many exported crates in real Burn as modules of one crate, which is linked only once."""

import json
import os
import re
import shutil
import subprocess
from collections import defaultdict

from tests.interop.burn import need_cargo
from tests.interop.cargo import TARGET, WORKSPACES, ProgramError, write_lock

MANIFEST = (WORKSPACES["0.22"] / "Cargo.toml").read_text()


def cargo(folder, *words):
    """Clippy stands in for the compiler, which spares `cargo clippy`'s own pass over Burn."""
    environment = os.environ | {
        "CARGO_TARGET_DIR": str(TARGET),
        "RUSTC_WORKSPACE_WRAPPER": shutil.which("clippy-driver"),
        "RUST_BACKTRACE": "0",
    }
    command = ["cargo", *words]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


class Batch:
    """Export into `batch / NAME`, and `run()`. Then `assert_passes(NAME)`."""

    def __init__(self, folder):
        need_cargo()
        self.folder = folder
        self.problems = defaultdict(list)
        self.passed = defaultdict(list)

    def __truediv__(self, name):
        return self.folder / name

    def run(self):
        names = sorted(path.parent.name for path in self.folder.glob("*/Cargo.toml"))
        self.folder.joinpath("Cargo.toml").write_text(
            MANIFEST.replace("judge-v22", "exported")
            + '\n[lib]\npath = "lib.rs"\ndoctest = false\n'
        )
        write_lock(self.folder)
        # A crate that does not compile is left out of a second try, so that it fails alone.
        if not self._compiles(names) and not self._compiles(set(names) - set(self.problems)):
            raise ProgramError("\n".join(map("\n".join, self.problems.values())))
        done = cargo(self.folder, "test", "--lib")
        for name, test, verdict in re.findall(
            r"^test (\w+)_tests::(\S+) .*\.\.\. (\w+)", done.stdout, re.M
        ):
            if verdict == "ok":
                self.passed[name].append(test)
            else:
                report = done.stdout.partition(f"---- {name}_tests::{test} stdout")[2]
                self.problems[name].append(f"{test}: {report.partition('---- ')[0][:1500]}")
        return self

    def _compiles(self, names):
        modules = []
        for name in names:
            tests = "\n".join(path.read_text() for path in sorted((self / name).glob("tests/*.rs")))
            tests = re.sub(r"(?m)^(//!|#!\[cfg).*", "", tests)
            tests = re.sub(rf"(?<![\w:]){name}::", f"crate::{name}::", tests)
            tests = re.sub(r'"(?=model\.bpk|trained\.bpk|tests/)', f'"{name}/', tests)
            (self / name / "batched.rs").write_text(tests)
            modules.append(f'#[path = "{name}/src/lib.rs"]\npub mod {name};\n')
            modules.append(f'#[cfg(test)]\n#[path = "{name}/batched.rs"]\nmod {name}_tests;\n')
        # Without this, a test build takes whatever it does not call for dead code.
        self.folder.joinpath("lib.rs").write_text("#![allow(dead_code)]\n" + "".join(modules))
        done = cargo(self.folder, "test", "--lib", "--no-run", "--message-format=json")
        for line in done.stdout.splitlines():
            message = json.loads(line).get("message") or {}
            for name in {span["file_name"].partition("/")[0] for span in message.get("spans", ())}:
                self.problems[name].append(message["rendered"])
        if done.returncode and not self.problems:
            raise ProgramError(done.stderr)
        return done.returncode == 0

    def assert_passes(self, name, tests=2):
        """It compiles with no word from Clippy, and at least so many of its tests passed."""
        assert not self.problems[name], "\n".join([str(self / name), *self.problems[name]])
        assert len(self.passed[name]) >= tests


def unformatted(*crates):
    """What rustfmt would change in these crates."""
    files = [file for crate in crates for file in (crate / "src/lib.rs", crate / "tests/parity.rs")]
    command = ["rustfmt", "--edition", "2024", "--check", "--color", "never", *files]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout + done.stderr
