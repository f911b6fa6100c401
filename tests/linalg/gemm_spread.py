"""Seeded calls that exercise one configuration of a tensor-core kernel, and NumPy's answers to them."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from gemm_support import REDUCTIONS, assert_equal, bfloat16, e4m3, e5m2, owner_of, small_integers, wide

import numba_tc as tc

GUARD = 5
FACTORS = {
    "float16": (np.float16, np.float16, "full"),
    "bfloat16": (bfloat16, bfloat16, "full"),
    "tf32": (np.float32, np.float32, "tf32"),
    "float64": (np.float64, np.float64, "full"),
    "int8": (np.int8, np.uint8, "full"),
    "fp8": (e4m3, e5m2, "full"),
    "fast fp8": (e4m3, e4m3, "fast"),
}
SPLIT_FACTORS = {
    "float32": (np.float32, np.float32, "full"),
    "complex64": (np.complex64, np.complex64, "full"),
    "complex128": (np.complex128, np.complex128, "full"),
}
FORMS = ("plain", "scaled", "in place", "vectors", "extras", "results", "reduce rows", "reduce columns")


def every_operand(x, scalar, of_matrix, of_row, of_column, of_element, row, column):
    return x + scalar + 2 * of_matrix + 3 * of_row + 4 * of_column + 5 * of_element + row - 2 * column


def three_results(x, of_element):
    return x + of_element, x.real * 2, (x.real > 0) * 1


def real_and_shifted(x, of_column):
    return x.real + of_column


def pick(rng, options):
    return options[rng.integers(len(options))]


def guarded(rng, shape, dtype, is_transposed, is_aligned=True):
    """Small integers amid guard values."""
    *batch, lines, length = (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape
    pitch = (length // 16 + 1) * 16 + (not is_aligned)
    view = np.full((*batch, lines + 2, pitch), GUARD, dtype)[..., 1:-1, :length]
    view[...] = small_integers(rng, view.shape, dtype)
    return view.mT if is_transposed else view


@dataclass
class Call:
    name: str
    args: tuple
    keywords: dict
    expected: tuple = field(repr=False)

    def check(self, bench, config):
        context, outs = f"{self.name}: {config}", self.keywords.get("out", ())
        outs = outs if isinstance(outs, tuple) else (outs,)
        got = (bench.gemm if outs else bench.reduce)(*self.args, config=config, **self.keywords)
        for result, wanted in zip(outs or got, self.expected, strict=True):
            assert_equal(result, wanted, context)
        for out in outs:
            out[...] = GUARD
            assert (owner_of(out) == out.dtype.type(GUARD)).all(), f"{context} wrote outside its result"


def draw(rng, factors, form, batch, m, n, k):
    """A call in which tensor cores see m rows and n columns, whichever way round the caller has them."""
    a_dtype, b_dtype, precision = (FACTORS | SPLIT_FACTORS)[factors]
    is_transposed = form == "reduce columns" or (form != "reduce rows" and rng.random() < 0.25)
    m, n = (n, m) if is_transposed else (m, n)
    a_batch, b_batch = pick(rng, [(batch, batch), (batch, 1), (1, batch)])
    any_order_suits = (
        np.dtype(a_dtype).itemsize > 1 and precision != "tf32"
    )  # others would add a transposing pass
    a = guarded(rng, (a_batch, m, k), a_dtype, any_order_suits and rng.random() < 0.5)
    b = guarded(rng, (b_batch, k, n), b_dtype, not any_order_suits or rng.random() < 0.5)
    product, keywords = wide(a) @ wide(b), {"precision": precision}
    name = f"{factors} {form}, {a.shape} by {a.strides} @ {b.shape} by {b.strides}"
    exact = {"c": a_dtype, "i": np.int32}.get(np.dtype(a_dtype).kind, np.float32)
    narrow = pick(rng, [np.int8, np.int32] if exact is np.int32 else [np.int8, np.float16, np.float32])

    def matrices(dtype, count=batch):
        return guarded(rng, (count, m, n), dtype, is_transposed, is_aligned=rng.random() < 0.8)

    if form.startswith("reduce"):
        axis, extra = -2 if is_transposed else -1, small_integers(rng, pick(rng, [(n,), (m, n)]), narrow)
        ops = pick(rng, [("sum",), ("argmin",), ("max", "argmax")])
        expected = tuple(REDUCTIONS[op](product.real + extra, axis=axis) for op in ops)
        return Call(
            name, (a, b, ops), keywords | {"axis": axis, "epilogue": (real_and_shifted, extra)}, expected
        )
    if form == "plain":
        dtype = exact if exact is not np.float32 else pick(rng, [np.float16, bfloat16, exact, np.float64])
        keywords, expected = keywords | {"out": matrices(dtype)}, (product,)
    elif form == "scaled":
        keywords, expected = keywords | {"alpha": 2, "out": matrices(exact)}, (2 * product,)
    elif form == "in place":
        c = matrices(exact)
        keywords, expected = keywords | {"c": c, "beta": 3, "out": c}, (product + 3 * c,)
    elif form in ("vectors", "extras"):
        vectors = [small_integers(rng, shape, narrow) for shape in ((batch, 1, 1), (m, 1), (batch, 1, n))]
        extras = 2, *vectors, matrices(narrow, pick(rng, [1, batch])) if form == "extras" else 1
        keywords |= {"epilogue": (every_operand, *extras, tc.ROW, tc.COLUMN), "out": matrices(exact)}
        expected = (every_operand(product, *extras, *np.indices((m, n))),)
    else:
        extra, outs = matrices(narrow), tuple(map(matrices, (exact, np.float64, np.uint8)))
        keywords |= {"epilogue": (three_results, extra), "out": outs}
        expected = three_results(product, extra)
    return Call(name, (a, b), keywords, expected)


def draw_for(rng, bench, is_wanted, sizes, factors=FACTORS, forms=FORMS):
    """A call of `sizes()`, and one of its candidates that `is_wanted`."""
    for pair in rng.permutation(list(itertools.product(factors, forms)) * 3):
        call = draw(rng, *pair, *sizes())
        choices = bench.plan(*call.args, **call.keywords).candidates
        if configs := [choice.config for choice in choices if is_wanted(choice.config)]:
            return call, pick(rng, configs)
    raise LookupError("no call has such a candidate")
