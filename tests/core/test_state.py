import itertools
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, RunningState, Tensor

pytestmark = pytest.mark.usefixtures("backend")


def in_thread(work, *args):
    results = []
    thread = threading.Thread(target=lambda: results.append(work(*args)))
    thread.start()
    thread.join()
    return results[0]


def total(previous, updates):
    return previous + sum(updates)


def test_one_thread_reads_its_own_update_detached():
    state = RunningState(1.0)
    state.update(Tensor(2.0).require_grad() * 2)
    assert state.value().item() == 4 and not state.value().is_require_grad


def test_updates_are_held_until_a_holder_returns_or_anybody_syncs():
    state = RunningState(0.0)
    # One after another, so the system may give these threads the same ident.
    for value in (1.0, 2.0, 6.0):
        in_thread(state.update, Tensor(value))
    assert state.value().item() == in_thread(state.value).item() == 0
    assert in_thread(state.value_sync).item() == 3
    in_thread(state.update, Tensor(10.0))
    state.update(Tensor(20.0))
    state.update(Tensor(7.0))
    assert in_thread(state.value).item() == 15 and state.value().item() == 7


@pytest.mark.parametrize("reduce", ["mean", total, lambda previous, updates: updates[0]])
def test_the_order_of_arrival_changes_no_bit(reduce):
    results = set()
    for order in itertools.permutations([1e20, 1.0, -1e20, 0.1]):
        state = RunningState(0.0, reduce)
        for value in order:
            in_thread(state.update, Tensor(value))
        results.add(state.value_sync().item())
    assert len(results) == 1


def test_no_update_is_lost_under_contention():
    state, one = RunningState(0, total), Tensor(1)
    threads = [
        threading.Thread(target=lambda: [state.update(one) for _ in range(100)]) for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert state.value_sync().item() == 800 and state.value_sync().item() == 800


def test_a_reader_that_waits_out_a_reduction_does_not_start_another():
    rounds, started = [], threading.Barrier(4)

    def slowly(previous, updates):
        rounds.append(len(updates))
        time.sleep(0.02)  # The others ask for the value meanwhile.
        return previous + 1

    def work(_):
        started.wait()
        state.update(state.value())

    state = RunningState(0, slowly)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            list(pool.map(work, range(4)))
    assert (state.value_sync().item(), rounds) == (3, [4, 4, 4])


def test_only_fork_shares_a_state_and_copies_include_held_updates(zoo, backend):
    model = zoo.Anything(RunningState(0.0, total))
    in_thread(model.value.update, Tensor(1.0))
    copies = [
        model.map(lambda t: t),
        model.clone(),
        model.valid(),
        model.to_device("numpy"),
        pickle.loads(pickle.dumps(model)),
        model.load_record(model.into_record()),
    ]
    replica = model.fork("numpy")
    in_thread(replica.value.update, Tensor(2.0, device="numpy"))
    assert model.value.value().item() == 0
    assert model.value.value_sync().item() == replica.value.value().item() == 3
    assert (model.value.value().device, replica.value.value().device) == (backend, "numpy")
    assert [copy.value.value_sync().item() for copy in copies] == [1] * 6


def test_a_frozen_state_ignores_updates(zoo):
    model = zoo.Anything(RunningState(1.0)).freeze("value")
    model.value.update(Tensor(5.0))
    assert model.value.is_frozen and model.value.value().item() == 1
    assert not model.unfreeze("value").value.is_frozen


def test_a_reduction_that_fails_loses_nothing():
    answers = [lambda updates: updates[0], lambda updates: bg.stack(updates)]
    state = RunningState(0.0, lambda previous, updates: answers.pop()(updates))
    state.update(Tensor(2.0))
    with pytest.raises(BurngenError, match=r"expected the state's shape \(\), got \(1,\)"):
        state.value()
    assert state.value().item() == 2


def test_a_wrong_update():
    state = RunningState(np.zeros(3, "int32"))
    with pytest.raises(BurngenError, match=r"shape \(3,\), got \(2,\)"):
        state.update(Tensor([1, 2]))
    with pytest.raises(BurngenError, match="dtype int32, got float32"):
        state.update(Tensor([0.5, 1.0, 2.0]))
    with pytest.raises(BurngenError, match='reduce must be "mean" or a function'):
        RunningState(0.0, "sum")
