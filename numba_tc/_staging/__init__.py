"""Operations written once, as Python over staged values, and run by three backends.

The body of an `@operation` is ordinary Python. What is known at compile time reaches it as plain Python
objects, and everything else as `Value`s. Numba's type inference runs the body to learn its result,
lowering runs it to emit LLVM IR, and the simulator runs it on NumPy vectors with one element per lane.
"""
