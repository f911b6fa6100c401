"""Plain data about PTX: dtypes, targets, instruction records and lane layouts. Imports no Numba."""
