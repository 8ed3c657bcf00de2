"""Ctrl-C at every line of a step, and forks beside a thread that trains."""

import _thread
import dataclasses
import io
import linecache
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Param, RunningState, Tensor, nn, optim
from burngen.backend import trace_level
from burngen.backend.context import context
from burngen.tensor import random

PACKAGE = str(Path(bg.__file__).parent)


class InterruptAt:
    """Raises KeyboardInterrupt at the first or last run of one of the library's lines.

    Python takes no signal between a `with` block and its `__exit__`, so that point is left out.
    Without a target, this only lists the points.
    """

    def __init__(self, target=None):
        self.target, self.counts, self.ran, self.entered = target, {}, [], set()

    def points(self):
        """In the order in which they ran."""
        return [(line, n) for line, n in self.ran if n in (1, self.counts[line])]

    def __call__(self, frame, event, arg):
        file = frame.f_code.co_filename
        if not file.startswith((PACKAGE, "<burngen")):
            return None
        line = file, frame.f_lineno
        if event == "line":
            if linecache.getline(*line).lstrip().startswith("with "):
                self.entered ^= {(frame, line)}
                if (frame, line) not in self.entered:
                    return self
            self.counts[line] = self.counts.get(line, 0) + 1
            self.ran.append((line, self.counts[line]))
            if self.ran[-1] == self.target:
                raise KeyboardInterrupt
        return self

    def run(self, function):
        """Whether `function` was interrupted."""
        previous = sys.gettrace()
        with np.errstate():
            sys.settrace(self)
            try:
                function()
            except KeyboardInterrupt:
                return True
            finally:
                sys.settrace(previous)
        return False


@dataclasses.dataclass
class Trainer:
    model: bg.Module
    adam: optim.Adam


def gradients(model, x):
    return optim.GradientsParams.from_grads((model(x) * x).sum().backward(), model)


def returning(model, adam, x):
    return adam.step(model, gradients(model, x))


def in_place(model, adam, x):
    model.update_params(gradients(model, x), adam)


def assigning(trainer, x):
    trainer.model = trainer.adam.step(trainer.model, gradients(trainer.model, x))


def stepper(style, compile=lambda function: function):
    function = compile(style)

    def step(trainer, x):
        if style is returning:
            trainer.model = function(trainer.model, trainer.adam, x)
        elif style is in_place:
            function(trainer.model, trainer.adam, x)
        else:
            function(trainer, x)

    return step


def new_trainer(*layers):
    bg.seed(0)
    return Trainer(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm(2), *layers), optim.Adam(0.1))


def progress(trainer):
    """The parameters and all of the optimizer's state, as one vector."""
    record = trainer.adam.into_record()
    tensors = [param for _, param in trainer.model.named_params()]
    ids = [param.id for param in tensors if param.id in record.states]
    tensors += [tensor for id in ids for tensor in record.states[id].values()]
    if bg.default_device().backend == "jax":  # Compiled, the statistics keep in step too.
        tensors.append(trainer.model[1].running_mean.value())
    counts = [record.steps, *(record.times[id] for id in ids)]
    return np.concatenate([counts, *(tensor.numpy().ravel() for tensor in tensors)])


def check_thread(backend):
    assert (Tensor([1.0]).require_grad() * 2).is_require_grad
    assert bg.default_device().backend == backend
    assert not context.keeps_all and context.step_condition is None
    assert context.trace is None and trace_level() is None
    drawn = random.get_state()[1]
    random.take()
    assert random.get_state()[1] == drawn + 1
    random.set_state((0, drawn))


X = [[1.0, -2.0], [0.5, 3.0], [-1.0, 0.25]]


@pytest.fixture(params=["some", pytest.param("all", marks=pytest.mark.slow)])
def chosen(request):
    """Every point, or else a sample that is densest at the end, where a step changes things."""
    return lambda points: points if request.param == "all" else points[:-90:60] + points[-90::3]


def interrupt(chosen, step, backend, *, warm=0, layers=()):
    """Checks each point, and gives the numbers of steps that the interrupts left."""
    x = Tensor(X)

    def start():
        trainer = new_trainer(*layers)
        for _ in range(warm):
            step(trainer, x)
        return trainer

    reference, expected = start(), {}
    for steps in range(warm, warm + 3):
        expected[steps] = progress(reference)
        step(reference, x)
    trainer, survey, left = start(), InterruptAt(), set()
    survey.run(lambda: step(trainer, x))
    assert len(survey.points()) > 200
    for point in chosen(survey.points()):
        trainer = start()
        if not InterruptAt(point).run(lambda: step(trainer, x)):  # noqa: B023
            continue
        check_thread(backend)
        left.add(steps := trainer.adam.steps)
        assert np.array_equal(progress(trainer), expected[steps]), point
        step(trainer, x)
        assert np.array_equal(progress(trainer), expected[steps + 1]), point
    return left


@pytest.mark.parametrize(("style", "warm"), [(returning, 0), (in_place, 1)])
def test_an_interrupted_step_changes_nothing(chosen, style, warm):
    with bg.use_backend("numpy"):
        assert interrupt(chosen, stepper(style), "numpy", warm=warm) == {warm}


def test_an_interrupted_step_with_remat_and_a_scaler_changes_nothing(chosen):
    def step(trainer, x):
        scaler = vars(trainer).setdefault("scaler", optim.LossScaler(4, growth_interval=1))
        assert scaler.scale.item() == 4 * 2**trainer.adam.steps
        grads = scaler.gradients((bg.remat(trainer.model)(x) * x).sum(), trainer.model)
        trainer.model = scaler.step(trainer.adam, trainer.model, grads)

    with bg.use_backend("numpy"):
        assert interrupt(chosen, step, "numpy") == {0}


@pytest.mark.parametrize(
    ("style", "donate"),
    [(returning, False), (returning, True), (in_place, False), (assigning, True)],
)
def test_an_interrupted_compiled_step_is_undone_or_completed(jax, chosen, style, donate):
    step = stepper(style, bg.jit(donate=donate))
    left = interrupt(chosen, step, "jax", warm=1, layers=[nn.Dropout(0.25)])
    assert left == ({1, 2} if donate else {1})


def test_a_signal_during_a_donating_program_leaves_a_model_to_save(jax, monkeypatch):
    from burngen.transforms.program import Program

    compile, armed = Program._compile, []

    def interrupted(program, jaxpr):
        compiled = compile(program, jaxpr)

        def run(*args):
            outputs = compiled(*args)
            if armed:
                signal.raise_signal(signal.SIGINT)
            return outputs

        return run

    monkeypatch.setattr(Program, "_compile", interrupted)
    step, x = stepper(returning, bg.jit(donate=True)), Tensor(X)
    reference, trainer, handler = new_trainer(), new_trainer(), signal.getsignal(signal.SIGINT)
    step(reference, x)
    armed.append(True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            step(trainer, x)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert np.array_equal(progress(trainer), progress(reference))
    trainer.model.save_file(io.BytesIO())


def test_a_signal_after_a_plain_call_has_returned_does_not_lose_its_result():
    # The signal comes from C, as the function's frame is cleared.
    pending = type("Pending", (), {"__del__": staticmethod(_thread.interrupt_main)})

    @bg.jit
    def step(x):
        local = pending()  # noqa: F841
        return x

    handler, kept = signal.signal(signal.SIGINT, signal.default_int_handler), None
    try:
        with bg.use_backend("numpy"), pytest.raises(KeyboardInterrupt):
            kept = step(1)
            time.sleep(0)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert kept == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("held", ["state", "lazy parameter"])
def test_a_child_can_use_what_another_thread_was_using_at_the_fork(held):
    inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def pause(*_):
        if os.getpid() == parent:
            inside.set()
            forked.wait()
        return Tensor([3.0], device="numpy")

    with bg.use_backend("numpy"):
        state, param = RunningState([0.0], reduce=pause), Param.lazy((1,), pause)
        state.update(Tensor([1.0]))
    read = state.value_sync if held == "state" else param.val
    thread = threading.Thread(target=lambda: read().item())
    thread.start()
    inside.wait()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            os._exit(int(read().item()))
        finally:
            os._exit(1)
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def test_the_step_after_an_interrupt_does_not_pack_the_state_again(jax, monkeypatch):
    """That would compile, and a second signal meanwhile would spoil JAX's own caches."""

    @bg.jit(donate=True)
    def step(model, adam):
        loss = model(Tensor.ones((1, 2))).sum()
        return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))

    def interrupt(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    adam = optim.Adam(0.1)
    model = step(nn.Linear(2, 2), adam)
    monkeypatch.setattr("burngen.transforms.result.Result.assemble", interrupt)
    with pytest.raises(KeyboardInterrupt):
        step(model, adam)
    monkeypatch.delattr("burngen.optim.store.Store.arrange")
    step(model, adam)
    assert adam.into_record().steps == 3
