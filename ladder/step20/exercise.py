"""The exercise of notebook 20: decode to BF16."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from common.device import dsl, memory, thread
from common.emulator import emulate
from common.nvfp4 import elements
from common.runtime import cache
from common.runtime.launch import Kernel, Parameter
from common.runtime.targets import SM90
from ladder.exercise import NotYetError, checker, words

_WORDS = 256
_PAIR_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]


def _decode_words(decode: Callable[[dsl.Int32], list[dsl.Int32]], args: Any) -> None:
    index = dsl.Int64(thread.index())
    pairs = words(decode(memory.load_global(args.codes + 4 * index)), 4)
    memory.store_global_16_bytes(args.values + 16 * index, [dsl.Int32(pair) for pair in pairs])


@checker
def check(decode: Callable[[dsl.Int32], list[dsl.Int32]]) -> str:
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(256, (_WORDS, 4), dtype=torch.uint8, generator=generator)
    values = torch.empty(_WORDS, 8, dtype=torch.bfloat16)
    parameters = dict.fromkeys(("codes", "values"), Parameter.POINTER)
    build = cache.build(Kernel("decode", _decode_words, decode, parameters, _WORDS), SM90)
    emulate(build.ptx, grid=1, block=_WORDS, args=[codes, values])

    nibbles = elements.unpack(codes)[:, _PAIR_ORDER]
    got, expected = values.double() * 2.0**126, elements.decode_e2m1(nibbles)
    if (wrong := (got != expected).nonzero()).numel():
        word, place = wrong[0].tolist()
        bits = int(values.view(torch.int16)[word, place]) & 0xFFFF
        raise NotYetError(
            f"Code {nibbles[word, place]:04b}, at nibble {_PAIR_ORDER[place]} of its word, became "
            f"the bits {bits:016b}. Times 2¹²⁶ that is "
            f"{got[word, place]:g}, and it should be {expected[word, place]:g}."
        )
    return "All 16 codes are right at all 8 places in a word."
