"""One of two processes that hold a model between them. test_distributed.py starts them."""

import sys
from pathlib import Path

import distributed
import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import burngen as bg
from burngen import optim

RULES = {"layers.0.weight": P(None, "model"), "layers.3.weight": P("model")}


def trained(model, adam, mesh, numbers):
    for number in numbers:
        x, y = bg.shard(distributed.batch(number), mesh, P("data"))
        model, _ = distributed.step(model, adam, x, y)
    return model


def main(coordinator, rank):
    jax.distributed.initialize(coordinator, 2, int(rank), coordinator_bind_address=coordinator)
    bg.set_backend("jax")
    bg.seed(0)
    mesh = jax.make_mesh((2, 2), ("model", "data"))
    model, adam = bg.shard(distributed.network(), mesh, RULES), optim.Adam(0.02)
    model = trained(model, adam, mesh, [1, 2])
    assert model.devices() == [f"jax:cpu:{n}" for n in range(4)]
    assert {part.data.shape for part in model[0].weight.array.addressable_shards} == {(8, 8)}

    # Each process drew ids of its own, and a file has the first one's.
    receiver = bg.shard(distributed.network(), mesh, RULES)
    for name in ("two.mpk", "two.safetensors"):
        loaded = receiver.load_file(model.save_file(name))
        assert loaded[0].weight.array.sharding == receiver[0].weight.array.sharding
        np.savez(f"{name}-{rank}", **loaded.state_dict())

    bg.save_checkpoint("two.checkpoint", model=model, optimizer=adam)
    items = bg.load_checkpoint("two.checkpoint", model=receiver, optimizer=optim.Adam(0.02))
    model, adam = items["model"], items["optimizer"]
    model = trained(model, adam, mesh, [3])

    # From one mesh across the processes to another, with the optimizer's state.
    mesh = jax.make_mesh((2, 2), ("data", "model"))
    model = trained(bg.shard(model, mesh, RULES, optimizer=adam), adam, mesh, [4])
    for device in ("numpy", "jax"):
        local = model.to_device(device)
        assert local.devices() == [bg.Device(device)]
        np.savez(f"{device}-{rank}", **local.state_dict())

    own = jax.make_mesh((2,), ("model",), devices=jax.local_devices())
    np.savez(f"own-{rank}", **bg.shard(model, own, RULES).state_dict())

    # An optimizer's file is keyed by id, and the processes must still gather in one order.
    fresh, adam = bg.shard(distributed.network(), mesh, RULES), optim.Adam(0.02)
    fresh = trained(fresh, adam, mesh, [1])
    states = adam.into_record().states
    moments = {path: states[param.id]["moment_1"].numpy() for path, param in fresh.named_params()}
    for extension in ("mpk", "bpk", "safetensors"):
        ids = distributed.network().load_file(fresh.save_file("fresh")).named_params()
        reread = optim.Adam(0.02)
        reread.load_file(adam.save_file(f"adam.{extension}"))
        for path, param in ids:
            np.testing.assert_array_equal(
                reread.into_record().states[param.id]["moment_1"], moments[path]
            )

    bg.seed(int(rank))
    with pytest.raises(bg.BurngenError, match=r"different values for layers\.0\.weight"):
        bg.shard(distributed.network(), mesh, RULES)
    with pytest.raises(bg.BurngenError, match="different values for the tensor"):
        bg.shard(bg.Tensor([int(rank)] * 2), mesh, P("model"))

    # Only the first process writes, but both must learn that it could not.
    with pytest.raises((bg.RecorderError, OSError)):
        model.save_file(Path("two.mpk", "below-a-file"))


if __name__ == "__main__":
    main(*sys.argv[1:])
