"""A pass that copies each token into its sorted rows, for a GEMM that is to load them by TMA."""

from __future__ import annotations

from typing import Any

import torch

from common.device import dsl, memory, thread
from common.runtime.launch import Kernel, Launch, Parameter
from common.sizes import ceil_div
from ladder.experts import instructions
from ladder.experts.instructions import element

_THREADS = 128
_CHUNK_BYTES = 16
_CHOICES_AT_ONCE = 8


def launch(x: torch.Tensor, rows: torch.Tensor, copies: torch.Tensor) -> Launch:
    """The padding's rows are not written. What is computed from them is never read."""
    row_bytes = x.shape[1] * x.itemsize
    blocks = ceil_div(row_bytes, _THREADS * _CHUNK_BYTES)
    sizes = {"row_bytes": row_bytes, "blocks": blocks, "top_k": rows.shape[1]}
    args = {"x": x, "rows": rows, "copies": copies, **sizes}
    return Launch(KERNEL, len(x) * blocks, args, dependent=True, scratch=(copies,))


@dsl.jit
def spread(_: None, args: Any) -> None:
    token, block = instructions.divide(thread.cta_index(), args.blocks)
    offset = (block * _THREADS + thread.index()) * _CHUNK_BYTES
    instructions.follow_previous_launch(True)
    source = element(args.x, token, args.row_bytes) + dsl.Int64(offset)
    words = memory.load_vector_if(offset < args.row_bytes, "global", source, [dsl.Int32(0)] * 4)
    for first in range(0, args.top_k, _CHOICES_AT_ONCE):
        store_some(args, token, first, offset, words)


def store_some(
    args: Any, token: dsl.Int32, first: dsl.Int32, offset: dsl.Int32, words: list[dsl.Int32]
) -> None:
    choice = first + thread.lane() % _CHOICES_AT_ONCE
    at, exists = element(args.rows, token * args.top_k + choice, 4), choice < args.top_k
    own = instructions.choose(exists, memory.load_global_if(exists, at, "b32"), -1)
    for lane in range(_CHOICES_AT_ONCE):
        row = thread.from_lane(own, lane)
        at = element(args.copies + dsl.Int64(offset), row, args.row_bytes)
        memory.store_global_if((row >= 0) & (offset < args.row_bytes), at, words, "v4.b32")


KERNEL = Kernel(
    "spread",
    spread,
    None,
    {
        **dict.fromkeys(("x", "rows", "copies"), Parameter.POINTER),
        **dict.fromkeys(("row_bytes", "blocks", "top_k"), Parameter.INT32),
    },
    _THREADS,
)
