"""The bundled kernels, one in each file: Numba Python inside a factory that closes over its configuration."""
