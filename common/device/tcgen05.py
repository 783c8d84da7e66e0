"""Blackwell's tensor cores and their memory (TMEM), driven as a pair of CTAs.

TMEM is 128 lanes by 512 columns of 32 bits in each CTA, and an address is `lane << 16 | column`.
One thread of the pair's first CTA issues each copy and MMA, and both CTAs carry it out.
"""

from __future__ import annotations

from common.device import descriptor, dsl

TMEM_LANES = 128
TMEM_COLUMNS = 512
BOTH_CTAS = 0b11
COPY_COLUMNS = 4
"""The columns that one copy of 512 bytes of scales fills."""

_DESCRIPTOR_VERSION = 1 << 46
_ABSOLUTE = 1 << 52
_SWIZZLE_128B = 2 << 61
_E2M1 = 1


def operand_descriptor(address: dsl.Int32, offset: int = 0) -> dsl.Int64:
    """A tile of 128-byte rows under the 128-byte swizzle."""
    return _at(offset, descriptor.matrix(address, 0, 128, _DESCRIPTOR_VERSION | _SWIZZLE_128B))


def absolute_descriptor(address: dsl.Int32, offset: int, rest: dsl.Int32) -> dsl.Int64:
    """For K=96 alone: a row that runs off the end of its line goes on in the tile at `rest`."""
    mode = _DESCRIPTOR_VERSION | _SWIZZLE_128B | _ABSOLUTE
    return _at(offset, descriptor.matrix(address, 0, 128, mode, leading=rest))


def scale_descriptor(address: dsl.Int32, offset: int = 0) -> dsl.Int64:
    """One atom of scales: 32 rows of 16 bytes, with no swizzle."""
    return _at(offset, descriptor.matrix(address, 0, 16, _DESCRIPTOR_VERSION))


def _at(offset: int, tile: dsl.Int64) -> dsl.Int64:
    """Blackwell adds to a whole descriptor in one instruction, where building one takes two."""
    return tile + (offset >> 4)


def instruction_descriptor(m: int, n: int, k: int, first_scale_byte: int) -> int:
    """The shape and types of an NVFP4 MMA, and the byte of a column where its scales begin."""
    return (
        first_scale_byte << 4  # of B
        | _E2M1 << 7  # A's type
        | _E2M1 << 10  # B's type
        | n // 8 << 17
        | 0 << 23  # The scales are UE4M3.
        | m // 128 << 27
        | first_scale_byte << 29  # of A
        | {64: 0, 96: 1}[k] << 31
    )


def allocate(result: dsl.Int32, columns: int) -> None:
    """One whole warp in each CTA allocates, and finds the address in shared memory at `result`."""
    dsl.ptx(
        f"tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [$result], {columns};",
        result=result,
    )
    dsl.ptx("tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;")


def free(tmem: dsl.Int32, columns: int) -> None:
    dsl.ptx(f"tcgen05.dealloc.cta_group::2.sync.aligned.b32 $tmem, {columns};", tmem=tmem)


def copy_scales(tmem: dsl.Int32, atom: dsl.Int64) -> None:
    """Start copying 512 bytes to 4 columns, repeated in each quarter of the lanes."""
    dsl.ptx(
        "tcgen05.cp.cta_group::2.32x128b.warpx4 [$tmem], $atom;",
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
) -> None:
    """Start `d = a @ b.T + (d if accumulate else 0)`, with one scale for each 16 values."""
    dsl.ptx(
        "tcgen05.mma.cta_group::2.kind::mxf4nvf4.block_scale.block16 "
        f"[$d], $a, $b, {instruction:#x}, [$a_scales], [$b_scales], $accumulate;",
        d=d,
        a=a,
        b=b,
        a_scales=a_scales,
        b_scales=b_scales,
        accumulate=accumulate,
    )


def commit(barrier: dsl.Int32) -> None:
    """Arrive on `barrier` in both CTAs, once this thread's copies and MMAs so far are done."""
    dsl.ptx(
        "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 "
        "[$barrier], $ctas;",
        barrier=barrier,
        ctas=dsl.Int16(BOTH_CTAS),
    )


def load(tmem: dsl.Int32, columns: int) -> list[dsl.Float32]:
    """Start reading one lane of TMEM in each thread. Warp w may read lanes 32w to 32w + 31."""
    values: list[dsl.Float32] = dsl.ptx(
        f"tcgen05.ld.sync.aligned.32x32b.x{columns}.b32 $out, [$tmem];",
        out=[dsl.Float32] * columns,
        tmem=tmem,
    )
    return values


def wait_for_loads() -> None:
    dsl.ptx("tcgen05.wait::ld.sync.aligned;")


def fence_before_signal() -> None:
    """Order this thread's tcgen05 work before the barrier that it signals next."""
    dsl.ptx("tcgen05.fence::before_thread_sync;")


def fence_after_wait() -> None:
    """Order this thread's next tcgen05 work after the barrier that it has just passed."""
    dsl.ptx("tcgen05.fence::after_thread_sync;")
