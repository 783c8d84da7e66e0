"""Blackwell's tensor cores and their memory (TMEM), driven by one CTA or by a pair.

TMEM is 128 lanes by 512 columns of 32 bits in each CTA, and an address is `lane << 16 | column`.
With `cta_group=2`, the default, one thread of the pair's first CTA issues each copy and MMA, and
both CTAs carry it out. With `cta_group=1` a CTA works alone. A kernel keeps to one of the two.
"""

from __future__ import annotations

from typing import Annotated, TypeAlias

from common.device import checks, descriptor, dsl

TMEM_LANES = 128
TMEM_COLUMNS = 512
BOTH_CTAS = 0b11
COPY_COLUMNS = 4
"""The columns that one copy of 512 bytes of scales fills."""

Allocation: TypeAlias = Annotated[int, (32, 64, 128, 256, 512)]
_WIDTHS = (1, 2, 4, 8, 16, 32, 64, 128)

_DESCRIPTOR_VERSION = 1 << 46
_ABSOLUTE = 1 << 52
_SWIZZLE_128B = 2 << 61
_SWIZZLES = {128: _SWIZZLE_128B, 64: 4 << 61, 32: 6 << 61}
_E2M1 = 1


def operand_descriptor(address: dsl.Int32, offset: int = 0, *, swizzle: int = 128) -> dsl.Int64:
    """A tile whose rows are as wide as its swizzle, read from `offset` bytes into each row."""
    if swizzle not in _SWIZZLES:
        raise ValueError(f"an operand's swizzle is 32, 64 or 128 bytes, and not {swizzle}")
    mode = _DESCRIPTOR_VERSION | _SWIZZLES[swizzle]
    return advanced(descriptor.matrix(address, 0, swizzle, mode), offset)


def absolute_descriptor(address: dsl.Int32, offset: int, rest: dsl.Int32) -> dsl.Int64:
    """For K=96 alone: a row that runs off the end of its line goes on in the tile at `rest`."""
    mode = _DESCRIPTOR_VERSION | _SWIZZLE_128B | _ABSOLUTE
    return advanced(descriptor.matrix(address, 0, 128, mode, leading=rest), offset)


def scale_descriptor(address: dsl.Int32, offset: int = 0) -> dsl.Int64:
    """One atom of scales: 32 rows of 16 bytes, with no swizzle."""
    return advanced(descriptor.matrix(address, 0, 16, _DESCRIPTOR_VERSION), offset)


def advanced(tile: dsl.Int64, offset: int) -> dsl.Int64:
    """Blackwell adds to a whole descriptor in one instruction, where building one takes two."""
    return tile + (offset >> 4) if offset else tile


def instruction_descriptor(m: int, n: int, k: int, first_scale_byte: int = 0) -> int:
    """The shape and types of an NVFP4 MMA, and the byte of a column where its scales begin."""
    if m not in (128, 256) or n not in range(8, 257, 8) or k not in (64, 96):
        raise ValueError(
            f"no NVFP4 MMA is {m}×{n}×{k}. M is 128 for each CTA, N is a multiple of 8 up to 256, "
            "and K is 64 values, or 96 on a GB300"
        )
    return (
        first_scale_byte << 4  # of B
        | _E2M1 << 7  # A's type
        | _E2M1 << 10  # B's type
        | n // 8 << 17
        | 0 << 23  # The scales are UE4M3.
        | m // 128 << 27
        | first_scale_byte << 29  # of A
        | (k == 96) << 31
    )


def scale_address(column: dsl.Int32, first_scale_byte: int) -> dsl.Int32:
    """An MMA's operand for its scales. The top two bits repeat the descriptor's byte."""
    return column | dsl.Int32(dsl.Uint32(first_scale_byte << 30)) if first_scale_byte else column


def _group(ctas: int) -> str:
    if ctas not in (1, 2):
        raise ValueError(f"cta_group is 1 for a CTA alone or 2 for a pair, and not {ctas}")
    return f"cta_group::{ctas}"


def allocate(result: dsl.Int32, columns: Allocation, *, cta_group: int = 2) -> None:
    """One whole warp in each CTA allocates, and finds the address in shared memory at `result`."""
    dsl.ptx(
        f"tcgen05.alloc.{_group(cta_group)}.sync.aligned.shared::cta.b32 [$result], {columns};",
        result=result,
    )
    dsl.ptx(f"tcgen05.relinquish_alloc_permit.{_group(cta_group)}.sync.aligned;")


def free(tmem: dsl.Int32, columns: Allocation, *, cta_group: int = 2) -> None:
    """One whole warp in each CTA gives the columns back, before the CTA exits."""
    dsl.ptx(f"tcgen05.dealloc.{_group(cta_group)}.sync.aligned.b32 $tmem, {columns};", tmem=tmem)


def copy_scales(tmem: dsl.Int32, atom: dsl.Int64, *, cta_group: int = 2) -> None:
    """Start copying 512 bytes to 4 columns, repeated in each quarter of the lanes."""
    dsl.ptx(
        f"tcgen05.cp.{_group(cta_group)}.32x128b.warpx4 [$tmem], $atom;",
        tmem=tmem,
        atom=atom,
    )


def mma(
    d: dsl.Int32,
    a: dsl.Int64,
    b: dsl.Int64,
    instruction: int,
    a_scales: dsl.Int32,
    b_scales: dsl.Int32,
    accumulate: dsl.Boolean,
    *,
    cta_group: int = 2,
) -> None:
    """Start `d = a @ b.T + (d if accumulate else 0)`, with one scale for each 16 values."""
    dsl.ptx(
        f"tcgen05.mma.{_group(cta_group)}.kind::mxf4nvf4.block_scale.block16 "
        f"[$d], $a, $b, {instruction:#x}, [$a_scales], [$b_scales], $accumulate;",
        d=d,
        a=a,
        b=b,
        a_scales=a_scales,
        b_scales=b_scales,
        accumulate=accumulate,
    )


def commit(
    barrier: dsl.Int32, ctas: dsl.Int32 | dsl.Int16 = BOTH_CTAS, *, cta_group: int = 2
) -> None:
    """Arrive on `barrier` once this thread's copies and MMAs so far are done.

    A pair arrives in each of `ctas`, which is a mask of ranks in the cluster.
    """
    instruction = f"tcgen05.commit.{_group(cta_group)}.mbarrier::arrive::one.shared::cluster"
    if cta_group == 1:
        dsl.ptx(f"{instruction}.b64 [$barrier];", barrier=barrier)
    else:
        dsl.ptx(
            f"{instruction}.multicast::cluster.b64 [$barrier], $ctas;",
            barrier=barrier,
            ctas=dsl.Int16(ctas),
        )


def load(tmem: dsl.Int32, columns: Annotated[int, _WIDTHS]) -> list[dsl.Float32]:
    """Start reading one lane of TMEM in each thread. Warp w may read lanes 32w to 32w + 31."""
    values: list[dsl.Float32] = dsl.ptx(
        f"tcgen05.ld.sync.aligned.32x32b.x{columns}.b32 $out, [$tmem];",
        out=[dsl.Float32] * columns,
        tmem=tmem,
    )
    return values


def wait_for_loads() -> None:
    dsl.ptx("tcgen05.wait::ld.sync.aligned;")


def store(tmem: dsl.Int32, values: Annotated[list[dsl.Float32 | dsl.Int32], _WIDTHS]) -> None:
    """Start writing a column for each value, in the lane of TMEM that `load` would read."""
    dsl.ptx(
        f"tcgen05.st.sync.aligned.32x32b.x{len(values)}.b32 [$tmem], $values;",
        tmem=tmem,
        values=values,
    )


def wait_for_stores() -> None:
    dsl.ptx("tcgen05.wait::st.sync.aligned;")


def fence_before_signal() -> None:
    """Order this thread's tcgen05 work before the barrier that it signals next."""
    dsl.ptx("tcgen05.fence::before_thread_sync;")


def fence_after_wait() -> None:
    """Order this thread's next tcgen05 work after the barrier that it has just passed."""
    dsl.ptx("tcgen05.fence::after_thread_sync;")


checks.check_calls(globals())
