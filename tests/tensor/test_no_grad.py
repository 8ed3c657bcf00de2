"""`no_grad` as a decorator of functions that pause."""

import asyncio

import pytest

import burngen as bg
from burngen import Tensor


def is_recording():
    return (Tensor(1.0).require_grad() * 2).is_require_grad


def test_a_generator_records_nothing_and_its_caller_does():
    seen = []

    @bg.no_grad()
    def generate():
        try:
            seen.append((yield is_recording()))
            yield
        except KeyError:
            yield is_recording()
        finally:
            seen.append(is_recording())
        return "done"

    steps = generate()
    assert (next(steps), is_recording()) == (False, True)
    steps.send("sent")
    assert (steps.throw(KeyError()), is_recording()) == (False, True)
    with pytest.raises(StopIteration, match="done"):
        next(steps)
    abandoned = generate()
    next(abandoned)
    abandoned.close()
    assert (seen, is_recording()) == (["sent", False, False], True)


def test_coroutines_record_nothing_and_other_tasks_do():
    @bg.no_grad()
    async def predict():
        await asyncio.sleep(0)
        return is_recording()

    @bg.no_grad()
    async def stream():
        for _ in range(2):
            await asyncio.sleep(0)
            yield is_recording()

    async def train():
        return is_recording()

    async def main():
        pairs = [(inside, is_recording()) async for inside in stream()]
        return await asyncio.gather(predict(), train()), pairs

    assert asyncio.run(main()) == ([False, True], [(False, True)] * 2)
