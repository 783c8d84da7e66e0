"""Loads and stores. Shared addresses are Int32 and global ones Int64, both in bytes."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

from common.device import checks, dsl

Word: TypeAlias = "dsl.Int32 | dsl.Float32"
"""Any 32 bits, which are stored as they are."""


def shared_base() -> dsl.Int32:
    """The start of dynamic shared memory, aligned to the 1024 bytes of the widest swizzle."""
    return dsl.cute.arch.get_dyn_smem(dsl.Uint8, alignment=1024).toint()


def in_cta(address: dsl.Int32, rank: dsl.Int32) -> dsl.Int32:
    """The same place in the shared memory of another CTA of the cluster."""
    return dsl.ptx(
        "mapa.shared::cluster.u32 $out, $at, $rank;",
        out=dsl.Int32,
        at=address,
        rank=rank,
        pure=True,
    )


def swizzled(row: dsl.Int32, chunk: dsl.Int32, row_bytes: int) -> dsl.Int32:
    """The offset of a row's 16-byte chunk in a tile whose swizzle is as wide as its rows."""
    line = row * row_bytes >> 7
    return row * row_bytes + (chunk ^ line & (row_bytes // 16 - 1)) * 16


def load_shared(address: dsl.Int32, kind: str = "b32") -> dsl.Int32:
    """One u8, u16 or b32, zero-extended."""
    return dsl.ptx(f"ld.shared.{kind} $out, [$at];", out=dsl.Int32, at=address)


def load_shared_16_bytes(address: dsl.Int32) -> list[dsl.Int32]:
    words: list[dsl.Int32] = dsl.ptx(
        "ld.shared.v4.b32 $out, [$at];", out=[dsl.Int32] * 4, at=address
    )
    return words


def store_shared_word(address: dsl.Int32, word: Word) -> None:
    dsl.ptx("st.shared.b32 [$at], $word;", at=address, word=word)


def store_shared_16_bytes(address: dsl.Int32, words: Annotated[list[Word], 4]) -> None:
    dsl.ptx("st.shared.v4.b32 [$at], $words;", at=address, words=words)


def load_shared_floats(address: dsl.Int32) -> list[dsl.Float32]:
    values: list[dsl.Float32] = dsl.ptx(
        "ld.shared.v4.f32 $out, [$at];", out=[dsl.Float32] * 4, at=address
    )
    return values


def load_cluster_floats(address: dsl.Int32) -> list[dsl.Float32]:
    """Four FP32 values, which may be another CTA's: see `in_cta`."""
    values: list[dsl.Float32] = dsl.ptx(
        "ld.shared::cluster.v4.f32 $out, [$at];", out=[dsl.Float32] * 4, at=address
    )
    return values


def store_transposed_matrices(
    row_address: dsl.Int32, fragments: Annotated[list[dsl.Int32], (2, 4)]
) -> None:
    """As `store_matrices`, for two or four, but lane 8i + r places column r of the ith."""
    dsl.ptx(
        f"stmatrix.sync.aligned.m8n8.x{len(fragments)}.trans.shared.b16 [$at], $fragments;",
        at=row_address,
        fragments=fragments,
    )


def store_matrices(row_address: dsl.Int32, fragments: Annotated[list[dsl.Int32], 4]) -> None:
    """Store four 8×8 matrices of halves from MMA fragments. Lane 8i + r places row r of the ith."""
    dsl.ptx(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$at], $fragments;",
        at=row_address,
        fragments=fragments,
    )


def load_global(address: dsl.Int64, kind: str = "b32") -> dsl.Int32:
    """One u8, u16 or b32, zero-extended, from memory that this kernel does not write."""
    return dsl.ptx(f"ld.global.nc.{kind} $out, [$at];", out=dsl.Int32, at=address)


def load_global_16_bytes(address: dsl.Int64) -> list[dsl.Int32]:
    """From memory that this kernel does not write."""
    words: list[dsl.Int32] = dsl.ptx(
        "ld.global.nc.v4.b32 $out, [$at];", out=[dsl.Int32] * 4, at=address
    )
    return words


def prefetch(address: dsl.Int64) -> None:
    """Start bringing a line into the L2."""
    dsl.ptx("prefetch.global.L2 [$at];", at=address)


def load_global_float(address: dsl.Int64) -> dsl.Float32:
    return dsl.ptx("ld.global.f32 $out, [$at];", out=dsl.Float32, at=address)


def store_global_word(address: dsl.Int64, word: Word) -> None:
    dsl.ptx("st.relaxed.gpu.global.b32 [$at], $word;", at=address, word=word)


def fetch_and_add(address: dsl.Int64, amount: dsl.Int32) -> dsl.Int32:
    """atomicAdd on a global word. It returns the old value, and orders no other access."""
    return dsl.ptx(
        "atom.relaxed.gpu.global.add.s32 $out, [$at], $amount;",
        out=dsl.Int32,
        at=address,
        amount=amount,
    )


def fence_global_for_async_readers() -> None:
    """Make the global stores that this thread has seen visible to its later TMA loads."""
    dsl.ptx("fence.proxy.async.global;")


def store_global_16_bytes(address: dsl.Int64, words: Annotated[list[Word], 4]) -> None:
    dsl.ptx("st.global.v4.b32 [$at], $words;", at=address, words=words)


def store_global_32_bytes(
    address: dsl.Int64, words: Annotated[list[Word], 8], hints: str = ""
) -> None:
    """Blackwell alone has this width. `hints` are cache modifiers, such as ".L2::evict_first"."""
    dsl.ptx(f"st.global{hints}.v8.b32 [$at], $words;", at=address, words=words)


def fence_for_async_readers() -> None:
    """Make this thread's shared stores visible to TMA and tensor cores, which use another path."""
    dsl.ptx("fence.proxy.async.shared::cta;")


def store_global_float(address: dsl.Int64, value: dsl.Float32) -> None:
    dsl.ptx("st.global.f32 [$at], $value;", at=address, value=dsl.Float32(value))


def load_global_if(when: dsl.Boolean, address: dsl.Int64, kind: str) -> dsl.Int32:
    """Load one u8, u16 or b32 if `when` holds, and else give 0."""
    return dsl.ptx(
        f"{{ .reg .b32 got; mov.b32 got, 0; @$when ld.global.{kind} got, [$at]; "
        "mov.b32 $out, got; }",
        out=dsl.Int32,
        when=when,
        at=address,
    )


def load_vector_if(when: dsl.Boolean, space: str, address: Any, zeros: list[Any]) -> list[Any]:
    """Load two or four 32-bit values if `when` holds, and else give the `zeros`."""
    values: list[Any] = dsl.ptx(
        f"@$when ld.{space}.v{len(zeros)}.b32 $inout, [$at];", inout=zeros, when=when, at=address
    )
    return values


def store_global_if(when: dsl.Boolean, address: dsl.Int64, value: Any, kind: str) -> None:
    """Store a value if `when` holds. `kind` is such as u8, f32 or v2.b32."""
    dsl.ptx(f"@$when st.global.{kind} [$at], $value;", when=when, at=address, value=value)


def load_shared_8_bytes(address: dsl.Int32) -> list[dsl.Int32]:
    words: list[dsl.Int32] = dsl.ptx(
        "ld.shared.v2.b32 $out, [$at];", out=[dsl.Int32] * 2, at=address
    )
    return words


checks.check_calls(globals())
