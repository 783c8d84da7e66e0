"""step10's main loop, held against that of FlashInfer's kernel for the same tile."""

import pytest

import ladder
from common.runtime import toolchain
from common.runtime.targets import SM120
from ladder.step10 import sass
from tests.witnesses.test_witnesses import pytestmark  # noqa: F401


@pytest.fixture(scope="module")
def witness_loop():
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
    compiled = compile_host(kernels.sm120(8192, 8192, 8192), [*pointers, CUstream(0)], SM120.name)
    return sass.main_loop(toolchain.assemble(compiled.__ptx__.rstrip("\0"), SM120).sass)


@pytest.mark.parametrize("number", [10, 15])
def test_the_same_mmas_and_loads_and_no_more_of_anything_else(witness_loop, number):
    ours = sass.main_loop(ladder.load(number).sass)
    unrolled = sass.total(witness_loop, "OMMA") // sass.total(ours, "OMMA")
    for opcode, count in witness_loop.items():
        if opcode.startswith(("OMMA", "LDS")):
            assert ours[opcode] * unrolled == count
    assert ours.total() * unrolled <= witness_loop.total()
