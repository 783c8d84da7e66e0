"""The grouped GEMM for any GPU from sm_80 on: the portable layer's main loop, with a CTA a tile.

That loop copies each row of x from an address of its own, so it gathers with no change.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from common.device import dsl, half, memory, thread
from common.device.cta import Cta
from common.runtime.launch import Kernel, Parameter
from ladder.experts import epilogue, instructions
from ladder.experts.instructions import choose, divide, element
from ladder.experts.routing import Work, receive_work, request_work
from ladder.experts.weights import HALF_STRIP
from ladder.layer import portable as layer
from ladder.layer.decoders import Fp16
from ladder.layer.reduction import QUAD


@dataclass(frozen=True)
class Roles(dsl.Fixed):
    geometry: layer.Geometry
    gated: bool
    decoder: Fp16
    overlaps: bool


@functools.cache
def kernel_of(roles: Roles) -> Kernel:
    geometry = roles.geometry
    if geometry.tokens * geometry.features % (2 * QUAD * geometry.threads):
        raise ValueError(f"{geometry} cannot be built: each thread stores its outputs in eights")
    parameters = {
        **dict.fromkeys(("x", "panels", "y", "tiles", "tokens"), Parameter.POINTER),
        **dict.fromkeys(("most_tiles", "blocks", "n", "k", "gathers"), Parameter.INT32),
        "expert_bytes": Parameter.INT64,
        **epilogue.PARAMETERS,
    }
    threads, shared = roles.geometry.threads, roles.geometry.shared
    name = "portable_grouped"
    return Kernel(
        name, grouped, roles, parameters, threads, shared.bytes, shared_parts=shared.parts
    )


@dsl.jit
def grouped(roles: Roles, args: Any) -> None:
    """The grid is large enough for any routing, so some CTAs find no work."""
    cta, turn = Cta(roles, args, roles.geometry.shared), thread.cta_index()
    instructions.follow_previous_launch(roles.overlaps)
    work = receive_work(args, turn, request_work(args, turn))
    if work.rows > 0:
        compute(cta, work)


@dsl.jit
def compute(cta: Cta[Any], work: Work) -> None:
    args, geometry = cta.args, cta.roles.geometry
    place, first = layer.place_of_warp(geometry), work.block * geometry.features
    panels = args.panels + dsl.Int64(work.expert) * args.expert_bytes
    row = functools.partial(row_of_x, args, work)
    operands = layer.Operands(panels, first >> 4, args.n, args.k, row)
    copies = layer.Copies(geometry, operands, place.member)

    # A thread stores four of a strip's upper rows and the four below them, for several tokens.
    across = geometry.features // (2 * QUAD)
    first_token, own = divide(thread.index(), across)
    upper = (own >> 1) * layer.STRIP + (own & 1) * QUAD
    terms = [epilogue.load_terms(args, work.expert, first + upper + i) for i in range(QUAD)]

    layer.write_sums(cta, place, layer.multiply(cta, operands, copies, place))
    thread.sync_cta()
    for token in range(0, work.rows, geometry.threads // across):
        store(cta, work, token + first_token, upper, terms)


def row_of_x(args: Any, work: Work, token: dsl.Int32) -> tuple[dsl.Int64, dsl.Boolean]:
    row, exists = work.first_row + token, token < work.rows
    gathers = args.gathers != 0
    source = memory.load_global_if(exists & gathers, element(args.tokens, row, 4), "b32")
    return element(args.x, choose(gathers, source, row), 2 * args.k), exists


def store(cta: Cta[Any], work: Work, token: dsl.Int32, upper: dsl.Int32, terms: list[Any]) -> None:
    roles, args, kind = cta.roles, cta.args, cta.roles.decoder.mma_type
    uppers, lowers = (
        [
            sum(rest, start=first)
            for first, *rest in zip(*layer.read_sums(cta, token, row), strict=True)
        ]
        for row in (upper, upper + HALF_STRIP)
    )
    pairs = [epilogue.scaled(*each, kind) for each in zip(uppers, lowers, terms, strict=True)]
    words = half.narrow(epilogue.outputs(args, pairs, roles.gated), kind)

    feature, width = work.block * roles.geometry.features + upper, args.n
    wanted = (token < work.rows) & (feature < width)
    if roles.gated:
        feature, width = (feature >> 4) * HALF_STRIP + (feature & QUAD), width >> 1
    at = element(element(args.y, work.first_row + token, 2 * width), feature, 2)
    for first in range(0, len(words), 2):
        memory.store_global_if(wanted, at + first * HALF_STRIP, words[first : first + 2], "v2.b32")
