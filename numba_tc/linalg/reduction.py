"""The reductions of `gemm_reduce`, as staged monoids. A state is a tuple of values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_tc import ptx, staged, warp
from numba_tc.linalg.access import Position, store_element
from numba_tc.linalg.epilogue import rounded
from numba_tc.staged import Array, DType, Scalar, Static, Value, cast, extreme, pairwise, select

OPERATIONS = ("sum", "min", "max", "argmin", "argmax", "logsumexp")

State = tuple[Value, ...]


@dataclass(frozen=True)
class _Sum:
    """The state is the total and, for floats, what rounding has taken from it."""

    dtype: DType

    @property
    def state_dtypes(self) -> tuple[DType, ...]:
        return (self.dtype,) * (2 if self.dtype.kind == "float" else 1)

    @property
    def neutral(self) -> Any:
        return 0

    def identity(self) -> State:
        return tuple(cast(0, dtype) for dtype in self.state_dtypes)

    def summarise(self, values: Sequence[Value], first: Scalar, offsets: Sequence[int]) -> State:
        return (pairwise(lambda x, y: x + y, values), *self.identity()[1:])

    def combine(self, left: State, right: State) -> State:
        total = left[0] + right[0]
        if len(left) == 1:
            return (total,)
        from_right = total - left[0]
        error = (left[0] - (total - from_right)) + (right[0] - from_right)
        return total, left[1] + right[1] + error

    def finalise(self, state: State) -> Value:
        # The error of an infinite total is NaN.
        return state[0] if len(state) == 1 else select(state[1] == state[1], state[0] + state[1], state[0])


@dataclass(frozen=True)
class _Extreme:
    """The state is the least or the largest value, or NaN if there was one."""

    dtype: DType
    is_largest: bool

    @property
    def state_dtypes(self) -> tuple[DType, ...]:
        return (self.dtype,)

    @property
    def neutral(self) -> Any:
        if self.dtype.is_integer:
            limits = np.iinfo(self.dtype.numpy)
            return limits.min if self.is_largest else limits.max
        return -math.inf if self.is_largest else math.inf

    def identity(self) -> State:
        return (cast(self.neutral, self.dtype),)

    def beats(self, left: Value, right: Value) -> Value:
        return left > right if self.is_largest else left < right

    def better(self, left: Value, right: Value) -> Value:
        return extreme(left, right, self.is_largest)

    def summarise(self, values: Sequence[Value], first: Scalar, offsets: Sequence[int]) -> State:
        return (pairwise(self.better, values),)

    def combine(self, left: State, right: State) -> State:
        return (self.better(left[0], right[0]),)

    def finalise(self, state: State) -> Value:
        return state[0]


@dataclass(frozen=True)
class _Position(_Extreme):
    """The state is the extreme and the first index that has it."""

    index_dtype: DType

    @property
    def state_dtypes(self) -> tuple[DType, ...]:
        return self.dtype, self.index_dtype

    def identity(self) -> State:
        return *super().identity(), cast(np.iinfo(self.index_dtype.numpy).max, self.index_dtype)

    def summarise(self, values: Sequence[Value], first: Scalar, offsets: Sequence[int]) -> State:
        """Play a tournament, then follow its winner back from the final: two operations for each value."""
        rounds = [list(values)]
        while len(last := rounds[-1]) > 1:
            rounds.append([pairwise(self.better, last[at : at + 2]) for at in range(0, len(last), 2)])
        (best,) = rounds.pop()
        came_first: list[Value] = []

        def on_the_way(items: Sequence[Scalar]) -> Scalar:
            for is_first in reversed(came_first):
                pairs = [items[at : at + 2] for at in range(0, len(items), 2)]
                items = [select(is_first, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
            return items[0]

        for players in reversed(rounds):
            player = on_the_way(players[::2])
            came_first.append(
                (player == best) | (player != player) if self.dtype.kind == "float" else player == best
            )
        steps = [offsets[1 << level] - offsets[0] for level in reversed(range(len(came_first)))]
        found = sum((select(is_first, 0, step) for is_first, step in zip(came_first, steps)), offsets[0])
        return best, cast(cast(first, self.index_dtype) + found, self.index_dtype)

    def combine(self, left: State, right: State) -> State:
        (x, i), (y, j) = left, right
        wins, ties = self.beats(x, y), x == y
        if self.dtype.kind == "float":
            wins, ties = wins | ((x != x) & (y == y)), ties | ((x != x) & (y != y))
        wins = wins | (ties & (i < j))
        return select(wins, x, y), select(wins, i, j)

    def finalise(self, state: State) -> Value:
        return cast(state[1], staged.int64)


@dataclass(frozen=True)
class _LogSumExp(_Extreme):
    """The state is the largest value and the sum of `exp(value - largest)`."""

    @property
    def state_dtypes(self) -> tuple[DType, ...]:
        return self.dtype, self.dtype

    def identity(self) -> State:
        return *super().identity(), cast(0, self.dtype)

    def summarise(self, values: Sequence[Value], first: Scalar, offsets: Sequence[int]) -> State:
        largest = pairwise(self.better, values)
        shift = _finite_or_zero(largest)
        return largest, pairwise(lambda x, y: x + y, [_exponential(value - shift) for value in values])

    def combine(self, left: State, right: State) -> State:
        largest = self.better(left[0], right[0])
        shift = _finite_or_zero(largest)
        return largest, left[1] * _exponential(left[0] - shift) + right[1] * _exponential(right[0] - shift)

    def finalise(self, state: State) -> Value:
        largest, total = state
        return select(largest - largest == 0, largest + staged.call(math.log, total), largest)


def _finite_or_zero(value: Value) -> Value:
    return select(value - value == 0, value, 0)


_power_of_two = ptx.instruction(
    "ex2.approx.ftz.f32 $d, $a;",
    {"d": ptx.result(np.float32), "a": ptx.source(np.float32)},
    effects=False,
    simulate=np.exp2,
)


def _exponential(value: Value) -> Value:
    """exp of a number that is not positive. In float32 it errs by 2e-7 of the largest term, which is 1."""
    if value.dtype is staged.float32:
        return _power_of_two(value * math.log2(math.e))
    return staged.call(math.exp, value)


@dataclass(frozen=True)
class Reduction(Static):
    """Several reductions of the same values. The state is that of each of them, one after another."""

    operations: tuple[str, ...]
    dtype: DType
    """The type of the values."""
    index_dtype: DType = staged.int32

    def _monoid(self, name: str) -> Any:
        if name == "sum":
            return _Sum(self.dtype)
        if name == "logsumexp":
            return _LogSumExp(staged.float32 if self.dtype.is_integer else self.dtype, True)
        if name.startswith("arg"):
            return _Position(self.dtype, name == "argmax", self.index_dtype)
        return _Extreme(self.dtype, name == "max")

    @property
    def _monoids(self) -> list[Any]:
        return [self._monoid(name) for name in self.operations]

    def _divided(self, state: State) -> list[State]:
        remaining = iter(state)
        return [tuple(next(remaining) for _ in monoid.state_dtypes) for monoid in self._monoids]

    @property
    def state_dtypes(self) -> tuple[DType, ...]:
        return tuple(dtype for monoid in self._monoids for dtype in monoid.state_dtypes)

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        """The types that `finalise` returns."""
        return tuple(
            staged.int64 if isinstance(monoid, _Position) else monoid.dtype for monoid in self._monoids
        )

    def identity(self) -> State:
        return tuple(value for monoid in self._monoids for value in monoid.identity())

    def summarise(
        self,
        values: Sequence[Value],
        first: Scalar,
        offsets: Sequence[int],
        inside: Sequence[Scalar] | None = None,
    ) -> State:
        """The state of the values at indices `first + offsets`, far cheaper than combining them one by one.

        Offsets are constants that increase, and each bit of a value's number adds a fixed amount to its
        offset, as in 0, 1, 8, 9, 16, 17. Values that are not `inside` take no part, and must come last.
        """
        state: list[Value] = []
        for monoid in self._monoids:
            taken = [cast(value, monoid.dtype) for value in values]
            if inside is not None:
                neutral = cast(monoid.neutral, monoid.dtype)
                taken = [select(counts, value, neutral) for counts, value in zip(inside, taken)]
            state += monoid.summarise(taken, first, offsets)
        return tuple(state)

    def lift(self, value: Value, index: Scalar) -> State:
        """The state of one value."""
        return self.summarise([value], index, [0])

    def combine(self, left: State, right: State) -> State:
        """The state of both. Which one holds the earlier indices does not matter."""
        sides = zip(self._monoids, self._divided(left), self._divided(right))
        return tuple(value for monoid, x, y in sides for value in monoid.combine(x, y))

    def across_lanes(self, state: State, lanes: int) -> State:
        """The state of each group of `lanes` adjacent lanes, in all of them. The whole warp calls it."""
        for step in range(lanes.bit_length() - 1):
            state = self.combine(state, tuple(warp.shuffle_xor(value, 1 << step) for value in state))
        return state

    def store(self, outputs: Sequence[Array], position: Position, state: State, when: Scalar = True) -> None:
        """Write the state at `(part, batch, index)`: to 3-d partials as it is, to 2-d results finalised."""
        is_final = outputs[0].ndim == 2
        with staged.when(when):
            for array, value in zip(outputs, self.finalise(state) if is_final else state):
                store_element(array, position[is_final:], *rounded([value], array.dtype))

    def finalise(self, state: State) -> tuple[Value, ...]:
        """One result for each operation."""
        return tuple(monoid.finalise(part) for monoid, part in zip(self._monoids, self._divided(state)))
