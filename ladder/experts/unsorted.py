"""The whole block in two launches, for so few tokens that hardly any two share an expert.

Sorting then saves no reading, and its launch would cost as much as a GEMM. A CTA takes a strip of
16 features, and its warps take pieces of K. In the second launch the pieces come from all of the
token's experts, so the sum over the warps is also the weighted sum. It needs only `mma.sync`.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch

from common.device import dsl, half, memory, thread, warp_mma
from common.runtime.launch import Kernel, Launch, Parameter
from common.sizes import ceil_div
from ladder.experts import epilogue, instructions, routing, weighted_sum
from ladder.experts.instructions import choose, divide, element
from ladder.experts.weights import HALF_STRIP, Activation, Projection
from ladder.layer import portable
from ladder.layer.decoders import Fp16
from ladder.layer.packing import CODE_BYTES, PANEL_BYTES, SIDE

_PIECE_PANELS = 4
"""A warp loads this many panels' strips at once."""
_WARPS_AN_SM = 32


@dataclass(frozen=True)
class Roles(dsl.Fixed):
    gated: bool
    """The first launch, with a row of y for each assignment. The second has one for each token."""
    warps: int
    decoder: Fp16
    overlaps: bool


def launch(
    roles: Roles,
    x: torch.Tensor,
    projection: Projection,
    index: torch.Tensor,
    weights: torch.Tensor,
    activation: Activation,
    y: torch.Tensor,
) -> Launch:
    experts, down, across, _ = projection.panels.shape
    strips = y.shape[1] // (HALF_STRIP if roles.gated else warp_mma.M)
    args = {
        "x": x,
        "panels": projection.panels,
        "y": y,
        "k": x.shape[1],
        "down": down,
        "strips": strips,
        "pieces": ceil_div(across, _PIECE_PANELS),
        **routing.choices(index, experts),
        **weighted_sum.weights_of(weights),
        **epilogue.arguments(projection, activation),
    }
    scratch = (y,) if roles.gated else ()
    return Launch(kernel_of(roles), len(y) * strips, args, roles.overlaps, scratch=scratch)


@functools.cache
def kernel_of(roles: Roles) -> Kernel:
    parameters = {
        **dict.fromkeys(("x", "panels", "y"), Parameter.POINTER),
        **dict.fromkeys(("k", "down", "strips", "pieces"), Parameter.INT32),
        **routing.CHOICES,
        **weighted_sum.WEIGHTS,
        **epilogue.PARAMETERS,
    }
    threads, shared_bytes = roles.warps * thread.WARP, roles.warps * warp_mma.M * 4
    kernel = Kernel("unsorted", unsorted, roles, parameters, threads, shared_bytes)
    return instructions.sharing_an_sm(kernel, _WARPS_AN_SM // roles.warps)


@dsl.jit
def unsorted(roles: Roles, args: Any) -> None:
    row, strip = divide(thread.cta_index(), args.strips)
    warp, choices = thread.uniform(thread.index() // thread.WARP), args.top_k
    if dsl.const_expr(roles.gated):
        instructions.follow_previous_launch(roles.overlaps)
        choices = dsl.Int32(1)

    upper, lower = dsl.Float32(0), dsl.Float32(0)
    for turn in range(warp, choices * args.pieces, roles.warps):
        choice, piece = divide(turn, args.pieces)
        assignment = row * choices + choice
        expert = thread.uniform(routing.load_choice(args, assignment, assignment >= 0))
        weight, own_upper, own_lower = dsl.Float32(1), dsl.Float32(0), dsl.Float32(0)
        if dsl.const_expr(not roles.gated):
            weight = weighted_sum.load_weight(args, assignment, True, roles.decoder.mma_type)
        if expert >= 0:
            own_upper, own_lower = multiply(roles, args, assignment, expert, strip, piece)
        weight = weighted_sum.weight_for(expert, weight)
        upper, lower = half.fma(own_upper, weight, upper), half.fma(own_lower, weight, lower)

    instructions.follow_previous_launch(roles.overlaps)
    write_sums(warp, [upper, lower])
    thread.sync_cta()
    if thread.index() < HALF_STRIP:
        store(roles, args)


def multiply(
    roles: Roles,
    args: Any,
    assignment: dsl.Int32,
    expert: dsl.Int32,
    strip: dsl.Int32,
    piece: dsl.Int32,
) -> tuple[dsl.Float32, dsl.Float32]:
    """This thread's share of its two rows' products, over one piece of K."""
    kind, (g, t) = roles.decoder.mma_type, divide(thread.lane(), 4)
    codes, scales = load_strips(args, expert, strip, piece)
    terms = epilogue.load_terms(args, expert, strip * warp_mma.M + g)
    if not roles.gated:
        instructions.follow_previous_launch(roles.overlaps)  # Only x comes from it.

    # B has eight columns and there is one token, so column g holds x for every eighth MMA.
    start = element(
        args.x, divide(assignment, args.top_k)[0] if roles.gated else assignment, 2 * args.k
    )
    xs = []
    for first in range(0, len(codes), warp_mma.N):
        k = piece * (_PIECE_PANELS * SIDE) + (first + g) * warp_mma.K + 2 * t
        at = element(start, k, 2)
        xs.append([memory.load_global_if(k < args.k, at + right, "b32") for right in (0, 16)])

    sums = warp_mma.zeros()
    for mma in range(len(codes)):
        x = [choose(g == mma % warp_mma.N, pair, 0) for pair in xs[mma // warp_mma.N]]
        sums = portable.mma(sums, roles.decoder.fragment(codes, scales, mma, []), x, kind)
    terms[2:] = [choose((piece == 0) & (t == 0), bits, 0) for bits in terms[2:]]  # One bias a row.
    return epilogue.scaled(sums[0] + sums[1], sums[2] + sums[3], terms, kind)


def load_strips(
    args: Any, expert: dsl.Int32, strip: dsl.Int32, piece: dsl.Int32
) -> tuple[list[dsl.Int32], list[dsl.Int32]]:
    """This thread's codes and scales, straight from global memory. Past K they are zeros."""
    across, first = divide(args.k + SIDE - 1, SIDE)[0], piece * _PIECE_PANELS
    down, quarter = divide(strip, portable.PANEL_STRIPS)
    start = element(args.panels, (expert * args.down + down) * across + first, PANEL_BYTES)
    place = quarter * thread.WARP + thread.lane()
    of_codes, of_scales = element(start, place, 16), element(start, place >> 2, 8) + CODE_BYTES
    codes, scales, zero = [], [], dsl.Int32(0)
    for panel in range(_PIECE_PANELS):
        exists, offset = first + panel < across, panel * PANEL_BYTES
        codes += memory.load_vector_if(exists, "global.nc", of_codes + offset, [zero] * 4)
        scales += memory.load_vector_if(exists, "global.nc", of_scales + offset, [zero] * 2)
    return codes, scales


def write_sums(warp: dsl.Int32, sums: list[dsl.Float32]) -> None:
    """Four lanes share a row. One of them writes the warp's sums for it and the row 8 below."""
    lane = thread.lane()
    for distance in (1, 2):
        sums = [each + thread.from_lane(each, lane ^ distance) for each in sums]
    at = memory.shared_base() + (warp * HALF_STRIP + lane // 4) * 8
    dsl.ptx("@$first st.shared.v2.f32 [$at], $sums;", first=lane % 4 == 0, at=at, sums=sums)


def store(roles: Roles, args: Any) -> None:
    """Thread g adds up rows g and g + 8 in the order of the warps, so every run agrees."""
    g, upper, lower = thread.index(), dsl.Float32(0), dsl.Float32(0)
    for warp in range(roles.warps):
        parts = memory.load_shared_8_bytes(memory.shared_base() + (warp * HALF_STRIP + g) * 8)
        upper += instructions.as_float(parts[0])
        lower += instructions.as_float(parts[1])
    values = epilogue.outputs(args, [(upper, lower)], roles.gated)
    start = element(element(args.y, thread.cta_index(), 2 * HALF_STRIP * len(values)), g, 2)
    for place, value in enumerate(values):
        (bits,) = half.narrow([value, value], roles.decoder.mma_type)
        memory.store_global_if(True, start + 2 * HALF_STRIP * place, dsl.Int16(bits), "b16")
