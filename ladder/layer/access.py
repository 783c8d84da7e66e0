"""Loads, stores and barriers that only the layer's kernels use."""

from __future__ import annotations

from typing import Any

from common.device import dsl, thread


def load_if(when: dsl.Boolean, address: dsl.Int64, kind: str) -> dsl.Int32:
    """One u8, u16 or b32 of global memory, or else 0."""
    return dsl.ptx(
        f"{{ .reg .b32 got; mov.b32 got, 0; @$when ld.global.{kind} got, [$at]; "
        "mov.b32 $out, got; }",
        out=dsl.Int32,
        when=when,
        at=address,
    )


def load_vector_if(when: dsl.Boolean, space: str, address: Any, zeros: list[Any]) -> list[Any]:
    """Two or four 32-bit values, or else the `zeros`."""
    values: list[Any] = dsl.ptx(
        f"@$when ld.{space}.v{len(zeros)}.b32 $inout, [$at];", inout=zeros, when=when, at=address
    )
    return values


def store_if(when: dsl.Boolean, address: dsl.Int64, value: Any, kind: str) -> None:
    """To global memory. `kind` is such as u8, f32 or v2.b32."""
    dsl.ptx(f"@$when st.global.{kind} [$at], $value;", when=when, at=address, value=value)


def load_shared_8_bytes(address: dsl.Int32) -> list[dsl.Int32]:
    words: list[dsl.Int32] = dsl.ptx(
        "ld.shared.v2.b32 $out, [$at];", out=[dsl.Int32] * 2, at=address
    )
    return words


def sync_warpgroup(number: dsl.Int32) -> None:
    """On a named barrier that is chosen at run time."""
    thread.sync_warp()
    dsl.ptx(f"bar.sync $number, {thread.WARPGROUP};", number=number)


def fma(a: dsl.Float32, b: dsl.Float32, c: dsl.Float32) -> dsl.Float32:
    return dsl.ptx("fma.rn.f32 $out, $a, $b, $c;", out=dsl.Float32, a=a, b=b, c=c, pure=True)
