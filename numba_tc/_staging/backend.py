"""The primitives that a backend supplies. Operations reach them through the rest of this package."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from numba_tc._isa.dtypes import DType
from numba_tc._isa.instruction import Instruction, Space
from numba_tc._isa.targets import Target

if TYPE_CHECKING:
    from numba_tc._staging.operation import Operation
    from numba_tc._staging.values import Value

Raw = Any
"""A backend's own form of a value: nothing while typing, an LLVM value, or a NumPy vector of lanes."""


class Caller(Protocol):
    """Whoever answers a call of an operation: a backend, or a simulated thread running kernel code."""

    def invoke(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


caller: ContextVar[Caller] = ContextVar("caller")


class Backend(ABC):
    """Operands arrive checked and converted: both sides of `binary` have one dtype, never a narrow float."""

    target: Target
    checked: bool
    """Whether `require` is enforced: in the simulator, and on the GPU with `debug=True`."""
    simulated = False
    """Whether this is the simulator, which needs no time limit to find a wait that never ends."""

    def invoke(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return operation.body(*args, **kwargs)

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = caller.set(self)
        try:
            yield
        finally:
            caller.reset(token)

    @abstractmethod
    def constant(self, number: Any, dtype: DType) -> Raw: ...

    @abstractmethod
    def binary(self, name: str, left: Value, right: Value) -> Raw:
        """add, sub, mul, truediv, floordiv, mod, and_, or_, xor, lshift, rshift; lt, le, gt, ge, eq, ne."""

    @abstractmethod
    def select(self, condition: Value, if_true: Value, if_false: Value) -> Raw: ...

    @abstractmethod
    def convert(self, value: Value, dtype: DType) -> Raw:
        """A C cast among bool, the integers, float32 and float64."""

    @abstractmethod
    def join(self, parts: Sequence[Value], dtype: DType) -> Raw:
        """The bits of `parts`, lowest first, as one value. One part is a plain reinterpretation."""

    @abstractmethod
    def split(self, value: Value, dtype: DType) -> Sequence[Raw]:
        """The inverse of `join`. Both also go between a complex number and its two parts."""

    @abstractmethod
    def special_register(self, name: str) -> Raw:
        """An int32 such as "tid.x", "ntid.x", "ctaid.x", "nctaid.x" or "laneid"."""

    @abstractmethod
    def execute(self, instruction: Instruction, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The raw outputs. An input is a value, a tuple of values or, for an immediate, an int."""

    @abstractmethod
    def allocate_shared(self, nbytes: int | None, alignment: int) -> Raw:
        """A pointer to shared memory that belongs to this place in the source; None asks for dynamic."""

    @abstractmethod
    def to_address(self, pointer: Value, space: Space) -> Raw: ...

    @abstractmethod
    def to_pointer(self, address: Value, space: Space) -> Raw: ...

    @abstractmethod
    def load(self, address: Value, space: Space, dtype: DType, count: int) -> Sequence[Raw]:
        """One aligned access of `count` elements, 16 bytes at most."""

    @abstractmethod
    def store(self, address: Value, space: Space, values: Sequence[Value]) -> None: ...

    @abstractmethod
    def when(self, condition: Value) -> AbstractContextManager[None]:
        """Run the block in the threads where `condition` holds. No value may leave it."""

    @abstractmethod
    def branch(
        self,
        condition: Value,
        if_true: Callable[[], Sequence[Value]],
        if_false: Callable[[], Sequence[Value]],
    ) -> Sequence[Value]:
        """Each thread's results from the side that it takes."""

    @abstractmethod
    def loop(
        self,
        condition: Callable[[Sequence[Value]], Value],
        body: Callable[[Sequence[Value]], Sequence[Value]],
        carried: Sequence[Value],
        may_unroll: bool,
    ) -> Sequence[Value]:
        """`while condition(carried): carried = body(carried)`, in each thread."""

    @abstractmethod
    def call(self, function: Any, args: Sequence[Any]) -> Any:
        """Call a user's function of scalars in each thread. It returns a value or a tuple of values."""

    @abstractmethod
    def require(self, condition: Value, message: str, details: Sequence[Value]) -> None:
        """Fail where `condition` is false. Each `{}` of the message takes one integer of `details`."""

    @abstractmethod
    def declare(self, name: str, value: tuple[int, ...]) -> None:
        """State a fact about the launch: "cluster" with its three sizes, or "threads" with the count."""


def active() -> Backend:
    """The backend that is running the current operation."""
    return caller.get()  # type: ignore[return-value]
