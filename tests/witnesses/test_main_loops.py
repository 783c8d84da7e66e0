"""Our main loops, held against those of other people's kernels for the same tile."""

import pytest

import ladder
from common.runtime import toolchain
from common.runtime.targets import SM103, SM120
from ladder.step10 import sass
from ladder.testing import tcgen05_main_loop
from tests.witnesses.test_witnesses import pytestmark  # noqa: F401


def build_witness(name, target):
    import cutlass
    from cuda.bindings.driver import CUstream
    from cutlass.cute.runtime import make_ptr

    from common.runtime.compiler import compile_host
    from tests.witnesses import kernels

    codes, scales = cutlass.Float4E2M1FN, cutlass.Float8E4M3FN
    pointers = [
        make_ptr(kind, 1024 * place, cutlass.AddressSpace.gmem, assumed_align=16)
        for place, kind in enumerate(
            (codes, codes, scales, scales, cutlass.BFloat16, cutlass.Float32), 1
        )
    ]
    compiled = compile_host(
        getattr(kernels, name)(8192, 8192, 8192), [*pointers, CUstream(0)], target.name
    )
    return toolchain.assemble(compiled.__ptx__.rstrip("\0"), target)


def test_step09_against_nvidias_k96_kernel():
    builds = ladder.load(9).build(), build_witness("sm103_nv", SM103)
    ours, theirs = (tcgen05_main_loop(build.sass) for build in builds)
    for opcode in ("UTCOMMA", "UTCCP", "UTCBAR"):
        assert ours[opcode] == theirs[opcode]
    assert ours["R2UR"] <= theirs["R2UR"]
    assert ours.total() <= 1.2 * theirs.total()
    assert builds[0].registers <= builds[1].registers
    assert builds[0].spill_bytes == 0


@pytest.fixture(scope="module")
def witness_loop():
    return sass.main_loop(build_witness("sm120", SM120).sass)


@pytest.mark.parametrize("number", [10, 15])
def test_the_same_mmas_and_loads_and_no_more_of_anything_else(witness_loop, number):
    ours = sass.main_loop(ladder.load(number).sass)
    unrolled = sass.total(witness_loop, "OMMA") // sass.total(ours, "OMMA")
    for opcode, count in witness_loop.items():
        if opcode.startswith(("OMMA", "LDS")):
            assert ours[opcode] * unrolled == count
    assert ours.total() * unrolled <= witness_loop.total()
