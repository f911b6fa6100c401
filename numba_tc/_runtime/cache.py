"""The disk cache: for each key, some JSON and perhaps a cubin.

Whatever goes wrong here costs a recompile and nothing else.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import platformdirs

MOST_BYTES = 512 << 20
FOLDERS = 64
"""Each has an equal share of the bytes, so that a store lists only a few of the files."""

_PACKAGES = ("numba", "numba.cuda", "llvmlite", "numpy", "ml_dtypes", "cuda.core")
_TOOLCHAIN = ("nvvm", "nvJitLink")
# Numba's settings reach the compiler without passing through a kernel's options.
_IRRELEVANT_SETTINGS = ("NUMBA_TC_CACHE_DIR", "NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS")


def directory() -> Path:
    return Path(os.environ.get("NUMBA_TC_CACHE_DIR") or platformdirs.user_cache_dir("numba_tc"))


@functools.cache
def _environment() -> str:
    """Our own source, and the versions and settings of all that compiles it."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES]
    settings = [
        (name, value)
        for name, value in sorted(os.environ.items())
        if name.startswith("NUMBA_") and name not in _IRRELEVANT_SETTINGS
    ]
    return repr((digest.hexdigest(), sys.version, versions, settings, _toolchain()))


def _toolchain() -> list[Any]:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:  # Their version calls leave out the patch level, which the size of the file stands in for.
        paths = [Path(load_nvidia_dynamic_lib(name).abs_path).resolve() for name in _TOOLCHAIN]
    except DynamicLibNotFoundError:
        return []
    return [(path.name, path.stat().st_size) for path in paths]


def _stem(key: str) -> Path:
    name = hashlib.sha256((_environment() + key).encode()).hexdigest()
    return directory() / f"{int(name, 16) % FOLDERS:02}" / name


def _checksum(stem: Path, facts: Any, cubin: bytes) -> str:
    return hashlib.sha256((stem.name + json.dumps(facts)).encode() + cubin).hexdigest()


def load(key: str) -> tuple[Any, bytes] | None:
    """What `store` was given, if it is there and whole."""
    stem = _stem(key)
    try:
        entry = json.loads(stem.with_suffix(".json").read_bytes())
        cubin = stem.with_suffix(".cubin").read_bytes() if entry["has_cubin"] else b""
        if entry["checksum"] != _checksum(stem, entry["facts"], cubin):
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(stem.with_suffix(".json"))  # Eviction goes by this time.
    return entry["facts"], cubin


def store(key: str, facts: Any, cubin: bytes = b"") -> None:
    """Keep `facts`, which JSON can hold, and a cubin, for this version of everything."""
    stem = _stem(key)
    entry = {"facts": facts, "has_cubin": bool(cubin), "checksum": _checksum(stem, facts, cubin)}
    with contextlib.suppress(OSError):
        for folder in (directory(), stem.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if cubin:
            _write_atomically(stem.with_suffix(".cubin"), cubin)
        _write_atomically(stem.with_suffix(".json"), json.dumps(entry).encode())
        _evict(stem.parent)


def _write_atomically(path: Path, contents: bytes) -> None:
    descriptor, partial = tempfile.mkstemp(".partial", f"{path.stem}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(contents)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _evict(folder: Path) -> None:
    """Remove the entries that were used longest ago. Files that are not ours stay."""
    entries: dict[str, list[tuple[Path, os.stat_result]]] = {}
    for path in folder.glob("[0-9a-f]" * 64 + ".*"):
        if path.suffix in (".json", ".cubin", ".partial"):
            with contextlib.suppress(FileNotFoundError):  # Another process is at it too.
                file = path, path.stat()
                entries.setdefault(path.name[:64], []).append(file)
    total = 0
    for files in sorted(entries.values(), key=lambda files: -max(status.st_mtime_ns for _, status in files)):
        total += sum(status.st_size for _, status in files)
        if total > MOST_BYTES // FOLDERS:
            for path, _ in files:
                path.unlink(missing_ok=True)
