"""Computing each value once, where values may depend on one another in a circle."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from burngen.static.values import Opaque

_DEEPEST = 200
_LARGEST_CIRCLE = 16


class Memo:
    """The values found so far. Circles are found as in Tarjan's algorithm.

    Inside a circle, only the value that was asked for first is complete. The others are found
    again when they are asked for or, if there are many, are unknown.
    """

    def __init__(self) -> None:
        self._settled: dict[Hashable, object] = {}
        self._open: dict[Hashable, tuple[int, object]] = {}
        """What is under way or in an unfinished circle, with its number and its value so far."""
        self._earliest = 0
        """The lowest number among the open values that the current one has used."""
        self._depth = 0

    def get(
        self, key: Hashable, compute: Callable[[], object], circular: object = Opaque.UNBOUND
    ) -> object:
        """The value for `key`. Whatever asks for it while it is computed gets `circular`."""
        if key in self._settled:
            return self._settled[key]
        if key in self._open:
            number, value = self._open[key]
            self._earliest = min(self._earliest, number)
            return value
        if self._depth >= _DEEPEST:
            return Opaque.UNKNOWN
        number, outer = len(self._open), self._earliest
        self._open[key], self._earliest = (number, circular), number
        self._depth += 1
        try:
            value = compute()
        except BaseException:
            self._close(number)
            raise
        finally:
            self._depth -= 1
            is_complete, self._earliest = self._earliest == number, min(outer, self._earliest)
        if is_complete:
            circle = self._close(number)
            if len(circle) > _LARGEST_CIRCLE:
                self._settled |= dict.fromkeys(circle, Opaque.UNKNOWN)
            self._settled[key] = value
        else:
            self._open[key] = number, value
        return value

    def _close(self, number: int) -> list[Hashable]:
        return [self._open.popitem()[0] for _ in range(len(self._open) - number)]
