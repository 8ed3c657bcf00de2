"""Tests against real Burn, which `make interop` runs. The first build takes several minutes.

`judge/` has a small Rust program for each Burn: `v18` to `v21` (0.18.0, 0.19.1, 0.20.1 and 0.21.0,
on ndarray) in one workspace, and `v22` (0.22.1, on flex) in its own. Each is compiled when a test
first asks for it, into `CARGO_TARGET_DIR` or else `judge/target`. `v22` has the features and the
profile of an exported crate, so that Burn is compiled once for both. Keep them equal.

Files pass both ways, and the reader must compute the writer's outputs within 2e-5. With 0.18 the
records must also have the same bytes, in six formats at three precisions, apart from the settings
that burngen adds. For each optimizer, training starts on one side and goes on on the other. 0.18
pads int8 data to four bytes and later Burns do not, so each file is written as its Burn reads it.

The models are written twice, in `judge/src/models.rs` and in `models.py`. `v22/build.rs` takes the
backend parameter out of the first. After a change, run `python -m tests.interop.samples` to renew
`written_by_burn/`, which `make test` checks without cargo.

`Cargo.pins` is `Cargo.lock` without the lines that name a registry. The tests restore those, and
build with `--locked`. To update it, run this in either workspace:

    cargo update
    grep -v -e '^source = ' -e '^#' Cargo.lock > Cargo.pins
"""
