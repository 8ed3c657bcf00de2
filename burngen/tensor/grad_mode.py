"""`no_grad`, which pauses the tape, and the dtypes that `autocast` asks of operations."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, ParamSpec, TypeVar, cast

from burngen.backend.context import context, override, restores_context
from burngen.tensor.dtypes import FLOAT32, DType, is_half

_P = ParamSpec("_P")
_R = TypeVar("_R")


def autocast_dtype() -> DType | None:
    """The dtype that `autocast` gives this thread's products, if it is on."""
    return context.autocasts[-1] if context.autocasts else None


def product_dtype(dtype: DType) -> DType:
    """The dtype of a product of values in `dtype`. `autocast` brings it down to half precision."""
    half = autocast_dtype()
    return half if half is not None and (dtype == FLOAT32 or is_half(dtype)) else dtype


def statistic_dtype(dtype: DType) -> DType:
    """The dtype of a norm or a statistic of values in `dtype`. `autocast` leaves it in float32."""
    return FLOAT32 if is_half(dtype) and autocast_dtype() is not None else dtype


def without_autocast() -> override:
    """For the library's own arithmetic, which the caller's `autocast` block must not round."""
    return override(autocasts=())


class no_grad:
    """Record nothing in this thread: `with bg.no_grad():`, or `@bg.no_grad()` on a function.

    A decorated generator or coroutine records nothing while it runs, and its caller still does.
    """

    def __enter__(self) -> None:
        context.paused += 1

    def __exit__(self, *exception: object) -> None:
        context.paused -= 1

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        if inspect.isgeneratorfunction(function):
            return cast(Callable[_P, _R], _generator_without_gradients(function))
        if inspect.iscoroutinefunction(function):
            return cast(Callable[_P, _R], _coroutine_without_gradients(function))
        if inspect.isasyncgenfunction(function):
            return cast(Callable[_P, _R], _async_generator_without_gradients(function))

        @functools.wraps(function)
        @restores_context
        def without_gradients(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self:
                return function(*args, **kwargs)

        return without_gradients


@types.coroutine
def _in_pauses(steps: Any) -> Generator[Any, Any, Any]:
    """Run a generator or coroutine with the tape paused, except while it waits for its caller."""
    send, throw = no_grad()(steps.send), no_grad()(steps.throw)
    resume, value = send, None
    while True:
        try:
            item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = send, (yield item)
        except BaseException as error:  # GeneratorExit too, so that cleanup also runs paused.
            resume, value = throw, error


def _generator_without_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _in_pauses(function(*args, **kwargs)))

    return generator


def _coroutine_without_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _in_pauses(function(*args, **kwargs))

    return coroutine


def _async_generator_without_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    async def generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step = inner.asend(None)
        while True:
            try:
                item = await _in_pauses(step)
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except BaseException as error:
                step = inner.athrow(error)

    return generator
