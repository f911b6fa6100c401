"""The scoreboard: `python -m benchmarks --help`."""
