"""Saves that several processes take part in, played here by threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burngen as bg
from burngen import record
from burngen.record import multihost
from burngen.record.choices import Choices
from burngen.record.formats import named_by
from burngen.record.stored import Stored
from burngen.record.writing import save
from tests.record.models import assert_same, assert_same_arrays, mlp


class TwoProcesses:
    def __init__(self):
        self.local, self.votes = threading.local(), [True, True]
        self.barrier = threading.Barrier(2, timeout=20)

    def is_writer(self):
        return self.local.rank == 0

    def all_agree(self, ok):
        self.votes[self.local.rank] = ok
        self.barrier.wait()
        agreed = all(self.votes)
        self.barrier.wait()
        return agreed

    def run(self, work):
        def as_rank(rank):
            self.local.rank = rank
            return work(rank)

        with ThreadPoolExecutor(2) as pool:
            return [pool.submit(as_rank, rank) for rank in range(2)]


@pytest.fixture
def processes(monkeypatch):
    backend = TwoProcesses()
    monkeypatch.setattr(multihost, "_spanning", lambda tensors: backend)
    return backend


@pytest.mark.parametrize("format", ["mpk", "safetensors"])
def test_the_first_process_writes_and_all_return_once_the_file_is_there(
    format, processes, tmp_path
):
    model = mlp()

    def work(rank):
        model.save_file(tmp_path / f"{rank}.{format}")
        return mlp().load_file(tmp_path / f"0.{format}")

    for loaded in processes.run(work):
        assert_same(loaded.result(), model)
    assert [path.name for path in tmp_path.iterdir()] == [f"0.{format}"]


def test_all_processes_gather_the_tensors_of_shards_in_one_order(processes, tmp_path):
    arrays = {"a": np.ones(2, "float16"), "b": np.ones(2, "float32"), "c": np.ones(2, "float32")}
    orders = [], []

    def work(rank):
        def noted(name):
            def make():
                orders[rank].append(name)
                return arrays[name]

            return Stored.deferred((2,), arrays[name].dtype, make)

        path = tmp_path / "model.safetensors.index.json"
        choices = Choices(named_by(path), shard_bytes=8)
        save(path, choices, {name: noted(name) for name in arrays}, by_name=True)
        return record.load_tensors(tmp_path)

    for loaded in processes.run(work):
        assert_same_arrays(loaded.result(), arrays)
    assert orders[0] == orders[1] == ["a", "b", "c"]


def test_if_the_writer_fails_every_process_raises(processes, tmp_path):
    (tmp_path / "taken.mpk").mkdir()
    writer, other = processes.run(lambda rank: mlp().save_file(tmp_path / "taken"))
    with pytest.raises(bg.RecorderError, match="not a regular file"):
        writer.result()
    with pytest.raises(bg.RecorderError, match="another process failed"):
        other.result()
