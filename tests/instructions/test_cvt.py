from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from warp_cases import run

from numba_tc import cvt
from numba_tc._isa import dtypes, targets
from numba_tc._staging import narrow_floats

# The bits of the fraction, the least exponent of a normal number, and the largest number.
FORMATS = {
    "float16": (10, -14, 65504),
    "bfloat16": (7, -126, (2**8 - 1) * 2**120),
    "tfloat32": (10, -126, (2**11 - 1) * 2**117),
    "float8_e4m3fn": (3, -6, 448),
    "float8_e5m2": (2, -14, 57344),
}
PACKED = [name for name in FORMATS if name != "tfloat32"]


@pytest.fixture(params=["instructions", "as on sm_75"])
def either_form(request, monkeypatch):
    if request.param != "instructions":
        monkeypatch.setattr(
            narrow_floats, "available", lambda record: targets.of("sm_75").has(record.targets)
        )


def nearest(number, name):
    """Rounded once, in exact arithmetic."""
    fraction_bits, least_exponent, largest = FORMATS[name]
    overflow = largest if name.startswith("float8") else np.inf
    if not np.isfinite(float(number)):
        return number if np.isnan(number) else np.copysign(overflow, number)
    size = abs(Fraction(number))
    exponent = max(size.numerator.bit_length() - size.denominator.bit_length(), least_exponent)
    step = Fraction(2) ** (exponent - fraction_bits)
    rounded = round(size / step) * step
    return np.copysign(float(rounded) if rounded <= largest else overflow, float(number))


def hard_cases(rng, name, source):
    """Ties of the format and the numbers next to them, over its whole range and beyond."""
    fraction_bits, least_exponent, largest = FORMATS[name]
    odd = 2 * rng.integers(2**fraction_bits, 2 ** (fraction_bits + 1), 40) + 1
    if source.kind in "iu":
        limits = np.iinfo(source)
        ties = [int(each) << int(rng.integers(limits.bits - fraction_bits - 2)) for each in odd]
        signed = [
            sign * (tie + step)
            for tie in ties
            for step in (-1, 0, 1)
            for sign in (1, -1 if limits.min else 1)
        ]
        return np.array([*signed, 0, limits.min, limits.max], source)
    ties = odd * 2.0 ** (rng.integers(least_exponent, int(largest).bit_length(), 40) - fraction_bits - 1)
    subnormal_ties = np.array([0.5, 1.5, 2.5, 2**fraction_bits - 0.5]) * 2.0 ** (
        least_exponent - fraction_bits
    )
    past_largest = float(largest + 2 ** (int(largest).bit_length() - fraction_bits - 2))
    ties = np.array([*ties, *subnormal_ties, past_largest], source)
    near = [
        ties,
        np.nextafter(ties, 0),
        np.nextafter(ties, np.inf),
        [0, np.inf, np.nan, np.finfo(source).max],
    ]
    return np.concatenate([*near, -np.concatenate(near)]).astype(source)


def converted(machine, values, dtype, result_dtype):
    @cuda.jit
    def kernel(x, y):
        for i in range(cuda.laneid, x.size, 32):
            y[i] = cvt.nearest(x[i], dtype)

    return run(machine, kernel, values, np.zeros(values.size, result_dtype))


@pytest.mark.parametrize("source", ["float32", "float64", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("name", FORMATS)
def test_narrowing_rounds_once(machine, rng, either_form, name, source):
    x, dtype = hard_cases(rng, name, np.dtype(source)), dtypes.of(name)
    expected = np.array([nearest(number, name) for number in x.tolist()])
    result = converted(machine, x, dtype, dtype.numpy).astype(np.float64)
    assert_array_equal(result, expected)
    assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", PACKED)
def test_widening_is_exact(machine, either_form, name):
    dtype = dtypes.of(name).numpy
    x = (np.arange(256) * 257).astype(f"u{dtype.itemsize}").view(dtype)
    assert_array_equal(converted(machine, x, np.float32, np.float32), x.astype(np.float32))


@pytest.mark.parametrize("name", PACKED)
def test_pack_and_unpack(machine, rng, either_form, name):
    dtype = dtypes.of(name)

    @cuda.jit
    def kernel(x, packed):
        i = cuda.laneid
        register = cvt.pack((x[i, 0], x[i, 1]), dtype)
        packed[i] = register
        x[i, 1], x[i, 0] = cvt.unpack(register, dtype)

    x = 10 * rng.standard_normal((32, 2), np.float32)
    swapped, packed = machine.array(x), machine.array(np.zeros(32, f"u{2 * dtype.nbytes}"))
    machine.launch(kernel, 1, 32, swapped, packed)
    assert machine.numpy(packed).tobytes() == x.astype(dtype.numpy).tobytes()
    assert_array_equal(machine.numpy(swapped), x.astype(dtype.numpy).astype(np.float32)[:, ::-1])


def test_four_fp8_values_fill_a_register(machine):
    @cuda.jit
    def kernel(out):
        out[0] = cvt.pack((1.0, -2.0, 900.0, 0.5), ml_dtypes.float8_e4m3fn)

    assert run(machine, kernel, np.zeros(1, np.uint32), threads=1)[0] == 0x307EC038


@pytest.mark.parametrize("source", ["float16", "float32", "float64", "int64", "uint32"])
@pytest.mark.parametrize("name", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_round_and_saturate(machine, name, source):
    limits = np.iinfo(name)
    if np.dtype(source).kind == "f":
        x = np.array([0.5, 1.5, 2.5, -0.5, -2.5, -3.7, 127.5, 6e4, -6e4, np.inf, -np.inf, np.nan], source)
    else:
        x = np.array([np.iinfo(source).min, 0, 127, 128, 65536, np.iinfo(source).max], source)
    expected = [round(min(max(each, limits.min), limits.max)) if each == each else 0 for each in x.tolist()]
    assert converted(machine, x, np.dtype(name), name).tolist() == expected
