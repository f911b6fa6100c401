"""Runs kernels on the CPU, and reports what would hang or race on a GPU.

Each CUDA thread is a greenlet that runs the kernel's Python function (`namespace` swaps `cuda` and `math`
for simulated ones). A thread parks at each operation and each access to memory. The `scheduler` collects
the lanes of a warp that are parked at one place into a `Batch`, the backend that runs the operation's body
once, on NumPy vectors. `instructions` has what each opcode does, and `hazards` which accesses are ordered.
"""
