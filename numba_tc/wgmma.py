"""Asynchronous matrix products by a warpgroup, on sm_90a alone.

A warpgroup is 128 threads, the first of which has an index in its block that is a multiple of 128. They all
call `fence`, `mma_async`, `commit`, `wait_prior` and `wait` together.
"""

from __future__ import annotations

from typing import Any

from numba_tc._families import fragment_access, places
from numba_tc._families.addressing import as_matrix
from numba_tc._fragment import Fragment, FragmentType, TypeMaker, as_fragment, as_fragment_type, as_shape
from numba_tc._isa import dtypes, layouts
from numba_tc._isa import wgmma as isa
from numba_tc._isa.errors import UsageError
from numba_tc._isa.tensor_map import GRANULE_BYTES, require_swizzle, swizzle_period
from numba_tc._staging.control import require
from numba_tc._staging.instructions import execute
from numba_tc._staging.operation import operation
from numba_tc._staging.values import Scalar, constant, narrowed
from numba_tc._warpgroup import Descriptor, InFlight, encode_descriptor, registers_of, tie

__all__ = [
    "Descriptor",
    "InFlight",
    "as_a",
    "commit",
    "descriptor",
    "fence",
    "fill",
    "fragment",
    "load",
    "mma_async",
    "store",
    "wait",
    "wait_prior",
]


@TypeMaker
def fragment(role: Any, shape: Any, dtype: Any) -> FragmentType:
    """The type of the "accumulator", or of an "a" in registers, of a product of the shape (64, N, K).

    It works on the host and in kernels. K is 32 bytes of the operands: 16 for float16 and bfloat16, 8 for
    `tc.tfloat32`, 32 for fp8 and 8-bit integers. N is a multiple of 8 up to 256; for integers 8, 24 or a
    multiple of 16.

    Example:
        `Acc = wgmma.fragment("accumulator", (64, 128, 16), np.float32)`
    """
    if role not in ("a", "accumulator"):
        raise UsageError(
            f'needs the role "a" or "accumulator", got {role!r}; B is always in shared '
            "memory, behind a wgmma.descriptor"
        )
    shape, dtype = as_shape(shape), dtypes.of(dtype)
    products = [(a, accumulator) for (a, _), each in isa.ACCUMULATORS.items() for accumulator in each]
    matching = [product for product in products if product[role == "accumulator"] is dtype]
    if not matching:
        known = ", ".join(dict.fromkeys(product[role == "accumulator"].name for product in products))
        raise UsageError(f'needs one of {known} for "{role}", got {dtype}')
    depths = sorted({isa.k_of(a) for a, _ in matching})
    if shape[0] != isa.M or shape[2] not in depths:
        shapes = " or ".join(f"({isa.M}, N, {k})" for k in depths)
        raise UsageError(f'needs the shape {shapes} for "{role}" of {dtype}, got {shape}')
    isa.require_width(shape[1], matching[0][1])
    count = isa.M * shape[2 if role == "a" else 1] // isa.THREADS
    return FragmentType("wgmma", role, shape, dtype, count, layouts.of(role, isa.M, dtype))


@operation
def fill(fragment_type: FragmentType, value: Scalar) -> Fragment:
    """A fragment whose elements are all `value`.

    Example:
        `acc = wgmma.fill(Acc, 0)`
    """
    return as_fragment_type(fragment_type, "wgmma").filled(value)


@operation
def load(fragment_type: FragmentType, array: Any, index: Any) -> Fragment:
    """The fragment whose first element is `array[index]`, with zeros for what lies outside the array.

    Plain loads in each thread, as `mma.load` makes, from any memory with any strides and alignment.

    Example:
        `a = wgmma.load(A, x, (i, k))`
    """
    fragment_type, array = as_fragment_type(fragment_type, "wgmma"), as_matrix(array, "array")
    if fragment_type.role == "a":
        fragment_type.require_array(array)
    return fragment_access.load(fragment_type, array, index)


@operation
def store(array: Any, index: Any, fragment: Fragment) -> None:
    """Write a fragment from `array[index]` on, converted to the array's dtype and clipped at its edges.

    Example:
        `wgmma.store(c, (i, j), wgmma.wait(acc))`
    """
    if isinstance(fragment, InFlight):
        fragment.refuse()
    fragment_access.store(as_matrix(array, "array"), index, as_fragment(fragment, "wgmma"))


@operation
def descriptor(
    source: Any,
    index: Any = None,
    *,
    role: str | None = None,
    leading_bytes: Scalar | None = None,
    stride_bytes: Scalar | None = None,
    swizzle: int | None = None,
    transposed: bool = False,
    dtype: Any = None,
) -> Descriptor:
    """Describe the operand that starts at `source[index]` in shared memory, aligned to 16 bytes.

    A shared tile needs only the `role`, "a" or "b". For an array or a 32-bit address, give the layout. It
    is made of core matrices: 8 rows of 16 bytes, or of `swizzle` bytes, which start at a multiple of their
    own size if swizzled.

    Args:
        leading_bytes: With no swizzle, the distance between core matrices along K. With a swizzle it is
            needed only if `transposed`, for the distance along M or N.
        stride_bytes: The distance along M or N; along K if swizzled and `transposed`. With a swizzle it
            defaults to 8 rows, which is how TMA lays out a box.
        swizzle: None, 32, 64 or 128.
        transposed: Whether M or N, rather than K, runs along a row; for float16 and bfloat16.
        dtype: That of the source by default. float32 is read as tfloat32, by dropping the low bits.

    Example:
        `a = wgmma.descriptor(a_box, (0, k), swizzle=128)`
    """
    if hasattr(source, "descriptor"):
        if (
            any(option is not None for option in (leading_bytes, stride_bytes, swizzle, dtype))
            or transposed
            or role not in ("a", "b")
        ):
            raise UsageError(f'needs role="a" or "b", and no layout, for {source}')
        return source.descriptor(role, (0, 0) if index is None else index)
    require_swizzle(swizzle)
    constant(transposed, "transposed", bool)
    place = source if index is None else (source, index)
    address = places.address_of(place, "source", "shared", GRANULE_BYTES, GRANULE_BYTES)
    if swizzle is not None:
        if (array := places.array_of(place)) is not None:  # so that the pattern starts where the array does
            places.address_of(array, "a swizzled array", "shared", swizzle_period(swizzle), GRANULE_BYTES)
        stride_bytes = swizzle_period(swizzle) if stride_bytes is None else stride_bytes
        leading_bytes = GRANULE_BYTES if leading_bytes is None and not transposed else leading_bytes
    if leading_bytes is None or stride_bytes is None:
        needed = (
            "leading_bytes when transposed" if swizzle else "leading_bytes and stride_bytes with no swizzle"
        )
        raise UsageError(f"needs {needed}")
    element = places.dtype_of(place) if dtype is None else dtypes.of(dtype)
    if element is None:
        raise UsageError("needs a dtype for a bare address")
    if transposed and not isa.can_transpose(element):
        raise UsageError(
            f"can transpose only float16 and bfloat16, got {element}; store it with K contiguous"
        )
    return Descriptor(
        encode_descriptor(address, leading_bytes, stride_bytes, swizzle),
        dtypes.tfloat32 if element is dtypes.float32 else element,
        transposed,
    )


@operation(scope="warpgroup")
def mma_async(
    a: Descriptor | Fragment,
    b: Descriptor,
    accumulator: Fragment | InFlight,
    accumulate: Scalar = True,
    *,
    negate_a: bool = False,
    negate_b: bool = False,
    satfinite: bool = False,
) -> InFlight:
    """Start `a @ b + accumulator`. The result is in flight: more products can take it, and `wait` ends that.

    PTX `wgmma.mma_async`. `fence` comes before the first product, and `commit` after the last. Threads that
    wrote an operand to shared memory call `tma.fence` before the barrier that precedes it.

    Args:
        a: A descriptor, or an "a" fragment.
        accumulate: PTX's scale-d, which may change at run time. If false, the accumulator counts as zero.
        negate_a: Multiply by `-a`; for floats. `negate_b` is alike.
        satfinite: Clamp an integer result to int32 instead of wrapping.

    Example:
        `acc = wgmma.mma_async(a, b, acc)`
    """
    result_type = _as_accumulator(accumulator).type
    if not isinstance(b, Descriptor):
        raise UsageError(f"needs a wgmma.descriptor for b, got {b}")
    if isinstance(a, Descriptor):
        a_dtype, a_operands = a.dtype, {"a": a.bits, "trans_a": a.transposed}
    elif isinstance(a, Fragment) and (a.type.family, a.type.role) == ("wgmma", "a"):
        a_dtype, a_operands = a.type.dtype, {"a": a.registers}
    else:
        raise UsageError(f'needs a wgmma.descriptor or an "a" fragment of wgmma for a, got {a}')
    in_registers, saturates = isinstance(a, Fragment), constant(satfinite, "satfinite", bool)
    record = isa.dense(result_type.shape[1], a_dtype, b.dtype, result_type.dtype, in_registers, saturates)
    if record.shape != result_type.shape:
        raise UsageError(f"needs an accumulator of the shape {record.shape} for {a_dtype}, got {result_type}")
    negations = constant(negate_a, "negate_a", bool), constant(negate_b, "negate_b", bool)
    if any(negations) and a_dtype.is_integer:
        raise UsageError(f"can negate only floats, got {a_dtype}")
    registers = execute(
        record,
        d=registers_of(accumulator),
        b=b.bits,
        scale_d=accumulate,
        scale_a=-1 if negate_a else 1,
        scale_b=-1 if negate_b else 1,
        trans_b=b.transposed,
        **a_operands,
    )
    return InFlight(result_type, registers)


@operation
def as_a(fragment_type: FragmentType, accumulator: Fragment, column: Scalar = 0) -> Fragment:
    """16 columns of an accumulator from `column` on, rounded, as the next product's A.

    No data leaves its thread. It is for a float16 or bfloat16 A, and `column` is a multiple of 8.

    Example:
        `p = wgmma.as_a(A, scores, 16)`
    """
    fragment_type = as_fragment_type(fragment_type, "wgmma")
    if fragment_type.role != "a" or fragment_type.dtype.bits != 16:
        raise UsageError(f'needs the type of a float16 or bfloat16 "a" fragment, got {fragment_type}')
    if isinstance(accumulator, InFlight):
        accumulator.refuse()
    last = _as_accumulator(accumulator).type.shape[1] - 16
    column = narrowed(column)
    is_valid = (column >= 0) & (column <= last) & (column % 8 == 0)
    require(is_valid, f"needs a column that is a multiple of 8 from 0 to {last}, got {{}}", column)
    return fragment_type.holding([accumulator[column // 2 + place] for place in range(fragment_type.count)])


def _as_accumulator(item: Any) -> Fragment | InFlight:
    if isinstance(item, InFlight) or as_fragment(item, "wgmma").type.role == "accumulator":
        return item
    raise UsageError(f"needs an accumulator, got {item}")


@operation(scope="warpgroup")
def fence(*fragments: Fragment | InFlight) -> Any:
    """Order what this warpgroup did to registers before the products that follow. PTX `wgmma.fence`.

    Pass the fragments that were just computed or loaded, and use those that come back: the compiler could
    otherwise move that work past the fence, and ptxas would then run the products one at a time.

    Example:
        `acc = wgmma.fence(acc)`
    """
    for each in fragments:
        if not isinstance(each, InFlight):
            as_fragment(each, "wgmma")
    tied = [type(each)(each.type, tie(registers_of(each))) for each in fragments]
    execute(isa.FENCE)
    return _one_or_all(tied)


def _one_or_all(fragments: list[Any]) -> Any:
    return fragments[0] if len(fragments) == 1 else tuple(fragments) or None


@operation(scope="warpgroup")
def commit() -> None:
    """Close a group of the products that were started since the last one. PTX `wgmma.commit_group`."""
    execute(isa.COMMIT)


@operation(scope="warpgroup")
def wait_prior(n: int) -> None:
    """Wait until at most the last `n` groups are unfinished, so that the others' operands may be reused.

    PTX `wgmma.wait_group`. Accumulators stay in flight; `wait` makes them readable.

    Example:
        `wgmma.wait_prior(1)`
    """
    require(constant(n, "n") >= 0, "needs a number of groups that is not negative, got {}", n)
    execute(isa.WAIT, N=n)


@operation(scope="warpgroup")
def wait(*accumulators: Fragment | InFlight, prior: int = 0) -> Any:
    """Wait for every committed product, and return the accumulators readable. PTX `wgmma.wait_group`.

    With `prior`, that many later groups, which must be on other accumulators, may stay in flight.

    Example:
        `acc = wgmma.wait(acc)`
    """
    if not accumulators:
        raise UsageError("needs the accumulators to wait for, as in acc = wgmma.wait(acc)")
    wait_prior(prior)
    return _one_or_all(
        [Fragment(_as_accumulator(each).type, tie(registers_of(each))) for each in accumulators]
    )
