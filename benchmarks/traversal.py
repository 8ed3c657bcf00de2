"""The generated methods against the peers' traversals, on 100 plain blocks and on an encoder."""

from __future__ import annotations

from typing import Any

import equinox as eqx
import jax
import numpy as np
import torch
from flax import nnx

from benchmarks.blocks import BLOCKS, WIDTH, build, gathered, same
from benchmarks.harness import Result, against_best, race
from burngen import nn

LAYERS, HEADS = 24, 2
TARGETS = {"visit": 0.55, "map": 1.0, "load_record": 1.0}


class EqxBlock(eqx.Module):
    first: eqx.nn.Linear
    second: eqx.nn.Linear
    third: eqx.nn.Linear


class EqxModel(eqx.Module):
    blocks: list[EqxBlock]


class EqxFeedForward(eqx.Module):
    inner: eqx.nn.Linear
    outer: eqx.nn.Linear
    dropout: eqx.nn.Dropout


class EqxEncoderLayer(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    feed_forward: EqxFeedForward
    norm_1: eqx.nn.LayerNorm
    norm_2: eqx.nn.LayerNorm
    dropout: eqx.nn.Dropout

    def __init__(self, key: jax.Array) -> None:
        biases = {f"use_{name}_bias": True for name in ("query", "key", "value", "output")}
        self.attention = eqx.nn.MultiheadAttention(HEADS, WIDTH, **biases, key=key)
        linears = (eqx.nn.Linear(WIDTH, WIDTH, key=key) for _ in "12")
        self.feed_forward = EqxFeedForward(*linears, eqx.nn.Dropout())
        self.norm_1, self.norm_2 = eqx.nn.LayerNorm(WIDTH), eqx.nn.LayerNorm(WIDTH)
        self.dropout = eqx.nn.Dropout()


class NnxBlock(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first, self.second, self.third = (nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in "123")


class TorchBlock(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.third = (torch.nn.Linear(WIDTH, WIDTH) for _ in "123")


def double(x: Any) -> Any:
    return x * 2


def run() -> list[Result]:
    return [*on_blocks(), *on_an_encoder()]


def on_an_encoder() -> list[Result]:
    """Unlike the blocks, its layers have settings, defaults and sub-modules without tensors."""
    model, other = (nn.TransformerEncoder(WIDTH, WIDTH, HEADS, LAYERS) for _ in "12")
    model.state_dict(), other.state_dict()  # Makes the lazy values.
    record = other.into_record()
    equinox = [EqxEncoderLayer(jax.random.key(0)) for _ in range(LAYERS)]
    parts = eqx.partition(equinox, eqx.is_array)
    assert len(gathered(model)) == len(jax.tree.leaves(parts[0])) == 16 * LAYERS
    rows = {
        "visit": {
            "burngen": lambda: gathered(model),
            "Equinox tree.leaves": lambda: jax.tree.leaves(equinox),
        },
        "map": {
            "burngen": lambda: model.map(same),
            "Equinox tree.map": lambda: jax.tree.map(same, equinox),
        },
        "load_record": {
            "burngen": lambda: model.load_record(record),
            "Equinox combine": lambda: eqx.combine(*parts),
        },
    }
    return [
        against_best(f"{name}, {LAYERS}-layer encoder", race(row, 9, calls=20), TARGETS[name])
        for name, row in rows.items()
    ]


def on_blocks() -> list[Result]:
    model, key, rngs = build(), jax.random.key(0), nnx.Rngs(0)
    equinox = EqxModel(
        [EqxBlock(*(eqx.nn.Linear(WIDTH, WIDTH, key=key) for _ in "123")) for _ in range(BLOCKS)]
    )
    flax = nnx.Sequential(*(NnxBlock(rngs) for _ in range(BLOCKS)))
    pytorch = torch.nn.ModuleList(TorchBlock() for _ in range(BLOCKS))
    record, state, parts = (
        build().into_record(),
        pytorch.state_dict(),
        eqx.partition(equinox, eqx.is_array),
    )
    flax_state = nnx.state(flax)

    visits = {
        "burngen": lambda: gathered(model),
        "PyTorch parameters()": lambda: list(pytorch.parameters()),
        "Equinox tree.leaves": lambda: jax.tree.leaves(equinox),
        "NNX tree.leaves": lambda: jax.tree.leaves(flax),
    }
    assert {len(visit()) for visit in visits.values()} == {6 * BLOCKS}
    loaded = model.load_record(record).blocks[-1].third.weight
    assert np.array_equal(loaded, record.blocks[-1].third.weight.val())
    maps = {
        "burngen": lambda: model.map(same),
        "Equinox tree.map": lambda: jax.tree.map(same, equinox),
        "NNX tree.map": lambda: jax.tree.map(same, flax),
    }
    snapshots = {
        "burngen": model.into_record,
        "PyTorch state_dict": pytorch.state_dict,
        "Equinox partition": lambda: eqx.partition(equinox, eqx.is_array),
        "NNX state": lambda: nnx.state(flax),
    }
    loads = {
        "burngen": lambda: model.load_record(record),
        "PyTorch load_state_dict": lambda: pytorch.load_state_dict(state),
        "Equinox combine": lambda: eqx.combine(*parts),
        "NNX update": lambda: nnx.update(flax, flax_state),
    }
    arrays = model.state_dict()
    on_numpy = jax.tree.map(np.asarray, equinox)
    on_jax = model.to_device("jax")
    assert len(jax.tree.leaves(jax.tree.map(same, on_jax))) == 6 * BLOCKS
    assert [path for path, _ in model.named_params()] == [
        f"blocks.{path}" for path, _ in pytorch.named_parameters()
    ]
    rows = [
        ("visit", TARGETS["visit"], visits),
        ("map", TARGETS["map"], maps),
        (
            "map with t * 2",
            1.75,
            {
                "burngen": lambda: model.map(double),
                "Equinox tree.map": lambda: jax.tree.map(double, on_numpy),
            },
        ),
        ("into_record", 0.2, snapshots),
        ("load_record", TARGETS["load_record"], loads),
        ("valid", 1.0, {"burngen": lambda: model.valid(), "PyTorch eval": pytorch.eval}),
        (
            "named_params",
            1.0,
            {
                "burngen": model.named_params,
                "PyTorch named_parameters": lambda: list(pytorch.named_parameters()),
            },
        ),
        (
            "to_device",
            0.5,
            {"burngen": lambda: model.to_device("numpy"), "PyTorch to": lambda: pytorch.to("cpu")},
        ),
        (
            "freeze",
            2.0,
            {
                "burngen": lambda: model.freeze(),
                "PyTorch requires_grad_": lambda: pytorch.requires_grad_(False),
            },
        ),
        (
            "load_state_dict",
            1.0,
            {
                "burngen": lambda: model.load_state_dict(arrays),
                "PyTorch load_state_dict": lambda: pytorch.load_state_dict(state),
            },
        ),
        (
            "jax.tree.map",
            1.1,
            {
                "burngen": lambda: jax.tree.map(same, on_jax),
                "Equinox tree.map": lambda: jax.tree.map(same, equinox),
            },
        ),
    ]
    return [
        against_best(f"{name}, 600 tensors", race(contenders, rounds=9, calls=20), target)
        for name, target, contenders in rows
    ]
