"""The disk cache, and the fingerprints that key it."""

import dataclasses
import functools
import math
import os
import subprocess
import sys
import threading
from collections import namedtuple
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numba import cuda
from numba.cuda.extending import overload

import numba_tc as tc
from numba_tc import mma
from numba_tc._isa import dtypes, targets
from numba_tc._isa.signature import ArrayType
from numba_tc._runtime import cache
from numba_tc._runtime.fingerprint import Fingerprint

FACTOR = 2.0
TYPES, AMPERE = (ArrayType(dtypes.float32, 1),), targets.of("sm_80")
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Config:
    value: object

    @functools.cached_property
    def doubled(self):
        return 2 * self.value


class Plain:
    def __init__(self, value):
        self.value = value


class Annotated(Plain):
    value: float


class Record(NamedTuple):
    value: float


@dataclasses.dataclass(frozen=True)
class Box[Item]:
    value: Item


def module_with(value):
    module = ModuleType("settings")
    module.value = value
    return module


def reading(holder):
    return lambda x: math.exp(x) * np.float32(holder.value)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_TC_CACHE_DIR", str(tmp_path))
    return tmp_path


HOLDERS = {
    "itself": lambda value: value,
    "dataclass": Config,
    "named tuple": lambda value: Pair(0, value),
    "namespace": lambda value: SimpleNamespace(value=value),
    "object": Plain,
    "annotated object": Annotated,
    "annotated named tuple": Record,
    "generic dataclass": Box,
    "slice": lambda value: slice(None, value),
    "class": lambda value: type("Settings", (), {"value": value}),
    "module": module_with,
    "array": lambda value: np.array([value]),
    "closure": reading,
    "default": lambda value: lambda x=value: x,
    "partial": lambda value: functools.partial(max, value),
    "device function": lambda value: cuda.jit(reading(value), device=True),
    "function in a dataclass": lambda value: Config(reading(value)),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_digests_follow_values_wherever_they_are(hold):
    digests = [Fingerprint(reading(hold(value))).digest for value in (1, 1, 2, 1.0, True, 0.0, -0.0)]
    assert None not in digests
    assert digests[0] == digests[1]
    assert len(set(digests)) == 6


@pytest.mark.parametrize("kind", ["namespace", "object", "class", "module", "array"])
def test_a_change_in_place_is_noticed(kind):
    holder = HOLDERS[kind](1)
    fingerprint = Fingerprint(reading(holder))
    assert fingerprint.matches(reading(holder))
    if kind == "array":
        holder[0] = 2
    else:
        holder.value = 2
    assert not fingerprint.matches(reading(holder))
    assert Fingerprint(reading(holder)).key != fingerprint.key


def test_globals_cells_and_code_are_noticed(monkeypatch):
    def inner(x):
        return inner(x - 1) if x > limit else x * FACTOR

    def outer(x):
        return inner(x)

    limit = 1
    fingerprint = Fingerprint(outer)
    assert fingerprint.matches(outer)
    assert not fingerprint.matches(inner)
    limit = 2
    assert not fingerprint.matches(outer)
    limit = 1
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert not fingerprint.matches(outer)
    assert (
        Fingerprint(lambda x: x + 1).key
        == Fingerprint(lambda x: x + 1).key
        != Fingerprint(lambda x: x - 1).key
    )


def test_constant_slices_count():
    digests = {Fingerprint(each).digest for each in (lambda x: x[1:], lambda x: x[:1], lambda x: x[::1])}
    assert len(digests - {None}) == 3


def test_an_overload_counts_for_its_stub():
    def stub(x):
        pass

    before = Fingerprint(reading(stub)).digest
    overload(stub)(lambda x: lambda x: x)
    assert Fingerprint(reading(stub)).digest not in (None, before)


def test_what_cannot_be_described_is_told_by_identity_and_never_stored():
    first, second = threading.Lock(), threading.Lock()
    assert Fingerprint(reading(first)).digest is None
    assert (
        Fingerprint(reading(first)).key == Fingerprint(reading(first)).key != Fingerprint(reading(second)).key
    )


def test_digests_are_the_same_in_another_process():
    script = "import test_cache as t; print(t.Fingerprint(t.with_fragments()).digest)"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == Fingerprint(with_fragments()).digest


def with_fragments():
    accumulator, config = mma.fragment("accumulator", (16, 8, 16), np.float32), Config(frozenset("abc"))
    return lambda out: mma.store(out, (0, config.doubled), mma.fill(accumulator, tc.unroll(cuda.grid(1))))


@cuda.jit(device=True)
def scaled(x):
    return x * FACTOR


def kernel(x):
    x[0] = scaled(x[0])


def binary(**options):
    return tc.jit(kernel, cache=True, **options).binary(TYPES, AMPERE)


def test_a_warm_cache_compiles_nothing_and_a_new_value_recompiles(monkeypatch):
    first = binary()
    with monkeypatch.context() as patch:
        patch.delattr(type(tc.jit(kernel)), "compile_for")
        assert binary() == first
    monkeypatch.setitem(globals(), "FACTOR", 7.0)
    factor = np.float64(7).tobytes()[4:]
    assert factor in binary().cubin or np.float32(7).tobytes() in binary().cubin
    assert factor not in first.cubin and np.float32(7).tobytes() not in first.cubin


def test_the_bytes_that_a_launch_adds_are_kept(monkeypatch):
    def large(x):
        numbers = cuda.shared.array(16384, np.float32)
        numbers[x.size] = x[0]
        x[1] = numbers[1]

    first = tc.jit(large, cache=True).binary(TYPES, AMPERE)
    monkeypatch.delattr(type(tc.jit(large)), "compile_for")
    assert tc.jit(large, cache=True).binary(TYPES, AMPERE) == first and first.moved_bytes == 65536


def test_options_are_in_the_key(folder):
    binary()
    binary(fastmath=True)
    assert len(list(folder.rglob("*.cubin"))) == 2


@pytest.mark.parametrize("suffix", ["json", "cubin"])
@pytest.mark.parametrize("contents", [b"", b"[]", b"{}", b"\xff\x00", None])
def test_a_damaged_entry_is_a_miss(folder, suffix, contents):
    cache.store("key", {"a": 1}, b"code")
    assert cache.load("key") == ({"a": 1}, b"code")
    (path,) = folder.rglob(f"*.{suffix}")
    path.unlink() if contents is None else path.write_bytes(contents)
    assert cache.load("key") is None
    cache.store("key", {"a": 1}, b"code")
    assert cache.load("key") == ({"a": 1}, b"code")


def test_a_folder_that_cannot_be_written_is_a_miss(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("NUMBA_TC_CACHE_DIR", str(folder / "file" / "cache"))
    cache.store("key", 1)
    assert cache.load("key") is None


def test_the_least_recently_used_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    monkeypatch.setattr(cache, "FOLDERS", 1)
    folder /= "00"
    folder.mkdir()
    (folder / "notes.json").write_bytes(bytes(5000))
    for key in "ab":
        cache.store(key, 0, bytes(1000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache.load("a")
    cache.store("c", 0, bytes(1000))
    assert [cache.load(key) is not None for key in "abc"] == [True, False, True]
    assert (folder / "notes.json").exists()


def test_all_folders_together_keep_to_the_limit(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 150_000)
    for key in range(400):
        cache.store(str(key), 0, bytes(1000))
    assert 100_000 < sum(path.stat().st_size for path in folder.glob("*/*")) <= 150_000
