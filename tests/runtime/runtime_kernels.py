"""Small kernels and a program that the tests of this folder share."""

import numpy as np
from numba import cuda

import numba_tc as tc
from numba_tc import mbarrier, tma
from numba_tc._call import Call, gpu_for
from numba_tc._isa import dtypes
from numba_tc._runtime.libraries import identifiers, view_of
from numba_tc._runtime.program import Program


@tc.jit
def scale(source, factor, destination):
    for row in range(cuda.grid(1), source.shape[0], cuda.gridsize(1)):
        for column in range(source.shape[1]):
            destination[row, column] = source[row, column] * factor


@tc.jit
def accumulate(source, total):
    for row in range(cuda.grid(1), source.shape[0], cuda.gridsize(1)):
        for column in range(source.shape[1]):
            total[row, column] += source[row, column]


@tc.jit
def first_box(source, out):
    box = cuda.shared.array((4, 8), np.float32)
    barrier = mbarrier.shared(1)[0]
    mbarrier.init(barrier, 1)
    tma.fence()
    mbarrier.arrive_expect_tx(barrier, source.nbytes)
    tma.load(box, source, (0, 0), barrier)
    mbarrier.wait(barrier, 0)
    for row in range(4):
        for column in range(8):
            out[row, column] = box[row, column]


def planned(arrays):
    """A call that gives `factor * x.T`, by way of workspace, as a result or in a second array."""
    views = [view_of(array) for array in arrays]
    program = Program(gpu_for(views))
    x = program.operand(views[0])
    copy = program.temporary(x.shape, x.dtype)
    y = (
        program.operand(views[1], read=False, written=True)
        if views[1:]
        else program.result(x.T.shape, x.dtype)
    )
    program.launch(scale, 1, 32, x, np.float32(1), copy)
    program.launch(scale, 1, 32, copy.T, program.scalar(dtypes.float32), y)
    return Call(program, arrays)


def run(call, arrays, factor, stream=None):
    pointers = tuple(identifiers[type(array)](array)[0] for array in arrays)
    return (call(arrays, pointers, (factor,), stream) or arrays[1:])[0]


def scaled_transpose(factor, *arrays, stream=None):
    return run(planned(arrays), arrays, factor, stream)


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


AS_USERS_HOLD_THEM = {
    "plain": lambda x: x,
    "column major": np.asfortranarray,
    "gaps": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": lambda x: np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape),
}
