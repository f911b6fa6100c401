"""cp.async: copies from global to shared memory that pass through no register."""

from collections.abc import Iterable
from functools import cache
from itertools import product

from numba_tc._isa import targets
from numba_tc._isa.dtypes import uint32
from numba_tc._isa.errors import UsageError
from numba_tc._isa.instruction import Instruction, address, immediate, source
from numba_tc._isa.vector_mem import PREFETCH_BYTES, prefetch_modifier

_TARGETS = targets.since("sm_80")
_CACHES = {4: ("ca",), 8: ("ca",), 16: ("cg", "ca")}  # the first is the default

COMMIT = Instruction("cp.async.commit_group;", {}, _TARGETS)
WAIT = Instruction("cp.async.wait_group $N;", {"N": immediate()}, _TARGETS)


def copy_record(
    nbytes: int, caching: str | None = None, zero_fill: bool = False, prefetch_bytes: int | None = None
) -> Instruction:
    """Takes the addresses `dst` and `src` and, with `zero_fill`, the number `src_size` of bytes to read."""
    if nbytes not in _CACHES:
        raise UsageError(f"needs 4, 8 or 16 for nbytes, got {nbytes}")
    if caching not in (None, *_CACHES[nbytes]):
        raise UsageError(f'needs cache="ca", or "cg" with 16 bytes; got {caching!r} with {nbytes} bytes')
    return _copy_record(nbytes, caching or _CACHES[nbytes][0], zero_fill, prefetch_modifier(prefetch_bytes))


@cache
def _copy_record(nbytes: int, caching: str, zero_fill: bool, prefetch: str) -> Instruction:
    operands = {"dst": address("shared", nbytes), "src": address("global", nbytes)}
    if zero_fill:
        operands["src_size"] = source(uint32)
    text = f"cp.async.{caching}.shared.global{prefetch} [$dst], [$src], {nbytes}{', $src_size' * zero_fill};"
    return Instruction(text, operands, _TARGETS)


def records() -> Iterable[Instruction]:
    for nbytes, caches in _CACHES.items():
        for options in product(caches, (False, True), (None, *PREFETCH_BYTES)):
            yield copy_record(nbytes, *options)
    yield from (COMMIT, WAIT)
