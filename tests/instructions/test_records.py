"""Every record of every table, against ptxas, NVIDIA's headers and the support matrix."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from warp_cases import compile_error, sass

import numba_tc as tc
from numba_tc import pipeline, staged, wmma
from numba_tc._isa import dtypes, targets, wgmma
from numba_tc._isa.products import ROLES
from numba_tc._isa.wmma import table as wmma_table
from numba_tc._runtime.gpu import simulating
from numba_tc._staging import memory
from numba_tc._staging.instructions import execute
from numba_tc._staging.narrow_floats import cast_all, round_all
from numba_tc._staging.structs import flatten
from numba_tc._support import FAMILIES, family_records
from scripts import support_matrix

WORDS = np.zeros(64, np.uint64)
IMMEDIATES = {"count": 64, "scale_a": -1, "scale_b": 1}  # any other may be 0


def execute_all(records, address):
    """Operands come from memory and results go there, so that the compilers can drop nothing."""
    registers = {}

    def argument(name, operand):
        if operand.role == "immediate":
            return IMMEDIATES.get(name, 0)
        if operand not in registers:
            (value,) = memory.load(address, "global", operand.dtype)
            registers[operand] = value if operand.count is None else (value,) * operand.count
        return registers[operand]

    calls = [
        (record, {name: argument(name, record.operands[name]) for name in record.inputs})
        for record in records
    ]
    for number, (record, inputs) in enumerate(calls):
        updated = [(name, operand) for name, operand in record.operands.items() if operand.role == "inout"]
        result = execute(record, **inputs | {name: registers[operand] for name, operand in updated})
        if updated:
            registers[updated[0][1]] = result
        elif result is not None:
            memory.store(memory.offset(address, 8 * number), "global", flatten(result)[1][-1:])
    for operand, held in registers.items():
        if operand.role == "inout":
            memory.store(address, "global", held[-1:])


def compile_all(records, target):
    @staged.operation
    def everything(words):
        execute_all(records, words.address(0))

    @cuda.jit(launch_bounds=128)
    def kernel(words):
        everything(words)

    return tc.compile(kernel, WORDS, target=target)


@pytest.mark.parametrize("target", targets.NAMES)
def test_every_record_compiles_where_it_claims_to(target):
    records = [record for record in tc.supported(target) if not isinstance(record, wgmma.Wgmma)]
    emitted = set(re.findall(r"[\w.:%]+", compile_all(records, target).ptx))
    assert {word for record in records for word in record.name.split()} <= emitted


@pytest.mark.parametrize("n", range(8, 257, 8))
def test_every_wgmma_product_compiles(n):
    """Products follow each other on one accumulator, as in a real kernel; else ptxas takes minutes."""
    chains = defaultdict(list)
    for record in tc.supported("sm_90a"):
        if isinstance(record, wgmma.Wgmma) and record.shape[1] == n:
            chains[record.accumulator_dtype].append(record)
    assert chains
    for chain in chains.values():
        assert not compile_all([wgmma.FENCE, *chain, wgmma.COMMIT, wgmma.WAIT], "sm_90a").warnings


@pytest.mark.parametrize("target", targets.NAMES)
def test_every_other_record_gives_a_short_error(target):
    missing = [
        record for family in FAMILIES for record in family_records(family) if target not in record.targets
    ]
    messages = []

    @staged.operation
    def try_each(words):
        for record in missing:
            with pytest.raises(staged.UsageError) as caught:
                execute(record)
            messages.append(str(caught.value))
        execute_all(missing[:1], words.address(0))

    def kernel(words):
        try_each(words)

    if not missing:
        assert len(tc.supported(target)) == sum(len(family_records(family)) for family in FAMILIES)
        return
    assert f"the target is {target}" in compile_error(kernel, WORDS, target=target)
    for record, message in zip(missing, messages[: len(missing)], strict=True):
        assert (
            message
            == f"{record.name} exists on {targets.describe(record.targets)}, and the target is {target}"
        )


@pytest.mark.parametrize("target", targets.NAMES[:4])
def test_ptxas_refuses_the_warp_level_records_that_a_target_is_denied(target):
    """No record claims fewer targets than it has."""
    families = ("wmma", "mma", "ldmatrix", "pipeline", "vector_mem", "cvt")
    denied = [
        record for family in families for record in family_records(family) if target not in record.targets
    ]
    forced = [replace(record, targets=targets.ALL) for record in denied]
    with pytest.raises(Exception, match=r"requires \.target") as caught:
        compile_all(forced, target)
    assert len(set(re.findall(r"line (\d+); error", str(caught.value)))) == len(denied)


@pytest.mark.parametrize("target", targets.NAMES)
def test_conversions_and_copies_compile_with_or_without_their_instructions(target):
    @staged.operation
    def convert_all(words):
        for number, name in enumerate(["float16", "bfloat16", "tfloat32", "float8_e4m3fn", "float8_e5m2"]):
            address, dtype = words.address(number), dtypes.of(name)
            narrow = cast_all(memory.load(address, "global", dtypes.int64, 2), dtype)
            memory.store(address, "global", round_all(narrow, dtypes.int16))

    @cuda.jit
    def kernel(words):
        shared = cuda.shared.array(2, np.uint64)
        pipeline.memcpy_async(shared, 0, words, 0, 16, src_nbytes=words[2])
        pipeline.commit()
        pipeline.wait_prior(0)
        words[3] = shared[1]
        convert_all(words)

    text = tc.compile(kernel, WORDS, target=target).ptx
    assert ("cp.async" in text) == (target != "sm_75")
    assert ("e4m3x2" in text) == (target in targets.since("sm_89"))


def test_wmma_fragments_have_the_sizes_in_nvidias_header():
    path = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include", "crt", "mma.h")
    if not path.exists():
        pytest.skip("needs the headers of a CUDA toolkit")
    header = path.read_text()
    declared = re.findall(
        r"class fragment<(?:matrix_)?(\w+), (\d+), (\d+), (\d+), ([\w :]+).*__frag_base<[\w :]+, (\d+)>",
        header,
    )
    names = {
        "__half": "float16",
        "__nv_bfloat16": "bfloat16",
        "precision::tf32": "tfloat32",
        "float": "float32",
    }
    names |= {"double": "float64", "signed char": "int8", "unsigned char": "uint8", "int": "int32"}
    theirs = {
        (role, (int(m), int(n), int(k)), names[element]): int(count)
        for role, m, n, k, element, count in declared
        if element in names and int(k) <= 16  # the rest are the experimental types of less than a byte
    }
    ours = {(role, each.shape, getattr(each, role).name) for each in wmma_table() for role in ROLES}
    assert theirs == {key: wmma.fragment(*key).count for key in ours}


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90a", "sm_120a"])
def test_the_orders_in_a_wmma_product_do_not_change_its_code(target):
    """This is why a fragment's type need not remember the order that it was loaded in."""
    products = [record for record in wmma_table() if target in record.targets]
    flipped = [replace(record, text=record.text.replace(".row.col", ".col.row")) for record in products]
    assert sass(compile_all(flipped, target).cubin) == sass(compile_all(products, target).cubin)


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90a", "sm_120a"])
@pytest.mark.parametrize(("alignment", "wider"), [(4, r"LDSM|\.64|\.128"), (8, r"LDSM|\.128")])
def test_ptxas_needs_no_more_alignment_for_wmma_than_the_table(target, alignment, wider):
    accesses = [
        record
        for record in family_records("wmma")
        if target in record.targets and "p" in record.operands and record.operands["p"].alignment == alignment
    ]
    opcodes = re.findall(r"\b(?:LD|ST)(?!C)\S*", " ".join(sass(compile_all(accesses, target).cubin)))
    too_wide = [opcode for opcode in opcodes if re.search(wider, opcode)]
    assert len(opcodes) >= len(accesses) > 0
    assert len(too_wide) <= (alignment < 8), too_wide  # one load of 64 bits fetches the address


def test_supported_takes_any_spelling_and_later_gpus():
    assert tc.supported("sm_90") == tc.supported((9, 0)) == tc.supported("sm_90a")
    assert set(tc.supported("sm_87")) == set(tc.supported("sm_86"))
    assert set(tc.supported("sm_89")) < set(tc.supported("sm_103")) <= set(tc.supported("sm_100a"))
    with simulating("sm_75"):
        assert tc.supported() == tc.supported("sm_75")
    with pytest.raises(ValueError, match="from sm_75"):
        tc.supported("sm_70")


@pytest.mark.gpu
def test_supported_defaults_to_the_current_gpu():
    assert tc.supported() == tc.supported(tuple(cuda.get_current_device().compute_capability))


def test_the_support_matrix_is_current():
    is_current = support_matrix.PAGE.read_text(encoding="utf-8") == support_matrix.page()
    assert is_current, "run `python -m scripts.support_matrix`"


@pytest.mark.parametrize("family", FAMILIES)
def test_the_support_matrix_spells_exactly_the_records(family):
    names = [record.name for record in family_records(family)]
    patterns = support_matrix.patterns(names)
    assert {".".join(filter(None, parts)) for pattern in patterns for parts in product(*pattern)} == set(
        names
    )
