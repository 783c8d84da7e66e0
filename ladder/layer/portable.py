"""The W4A16 kernel for any GPU from sm_80 on: `cp.async`, a decode in registers, and `mma.sync`.

A warp multiplies a few strips of the weights, of 16 rows each. The warps that read the same x are a
team, and a CTA's teams take the panels along K in turn, each through a ring of its own. They add up
in shared memory, in a fixed order. So there is one launch and no workspace.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from common.device import dsl, memory, thread, warp_mma
from common.device.cta import Cta
from common.device.mma import load_matrices
from common.device.shared import Buffer, SharedPlan
from common.runtime.launch import Kernel, Parameter
from common.sizes import ceil_div, round_up
from ladder.layer.decoders import Bf16, Fp16
from ladder.layer.epilogue import load_bias, load_scale
from ladder.layer.packing import CODE_BYTES, PANEL_BYTES, SIDE
from ladder.layer.reduction import QUAD, store

STRIP = warp_mma.M
"""The rows of the weights in one MMA."""
PANEL_STRIPS = SIDE // STRIP
STRIP_BYTES = PANEL_BYTES // PANEL_STRIPS
STRIP_CODES = CODE_BYTES // PANEL_STRIPS
STRIP_SCALES = STRIP_BYTES - STRIP_CODES
CHUNK = 16
"""The bytes that a thread copies at once."""
ROW_BYTES = 2 * SIDE
"""Of one token of x, for one panel."""
_ROW_CHUNKS = ROW_BYTES // CHUNK

Sums: TypeAlias = "list[list[dsl.Float32]]"
"""An MMA's four sums for each of a warp's strips, and within that for each eight tokens."""


@dataclass(frozen=True)
class Geometry(dsl.Fixed):
    """A CTA computes `features` outputs, one for each row of the weights, for `tokens` of x's."""

    tokens: int
    strips: int
    """Of one warp. They share each fragment of x."""
    teams: int
    team_warps: int = 1
    stages: int = 3

    def __post_init__(self) -> None:
        if min(self.tokens, self.strips, self.teams, self.team_warps, self.stages) < 1:
            raise ValueError(f"{self} needs sizes above 0")

    @property
    def threads(self) -> int:
        return self.teams * self.team_warps * thread.WARP

    @property
    def eights(self) -> int:
        """An MMA takes eight tokens."""
        return ceil_div(self.tokens, warp_mma.N)

    @property
    def features(self) -> int:
        return self.team_warps * self.strips * STRIP

    @property
    def slot_bytes(self) -> int:
        """A slot holds a panel's width of x, and then each warp's codes and scales."""
        weights = self.team_warps * self.strips * STRIP_BYTES
        return self.tokens * ROW_BYTES + round_up(weights, ROW_BYTES)

    @property
    def pitch(self) -> int:
        """Bytes from one token's sums to the next. The padding spreads writes over all banks."""
        return 4 * (self.features + QUAD)

    @property
    def shared(self) -> SharedPlan:
        """Each team has one buffer, which is its ring and at the end holds its sums."""
        sums = round_up(self.eights * warp_mma.N * self.pitch, ROW_BYTES)
        size = max(self.stages * self.slot_bytes, sums)
        return SharedPlan({}, {"teams": Buffer(size, self.teams)})


class Place(NamedTuple):
    team: dsl.Int32
    member: dsl.Int32
    """This warp's number in its team."""


@dataclass(frozen=True)
class Operands(dsl.Fixed):
    """Where a CTA's tile lies in global memory."""

    panels: dsl.Int64
    """The first panel of the matrix."""
    first_strip: dsl.Int32
    n: dsl.Int32
    k: dsl.Int32
    row: Callable[[dsl.Int32], tuple[dsl.Int64, dsl.Boolean]]
    """For a token of the tile, the address of its row of x, and whether it has one."""
    signal: dsl.Int32 = None
    """From this panel on, the next launch may start. With None, the main loop leaves that open."""

    @property
    def across(self) -> dsl.Int32:
        """The panels along K."""
        return (self.k + (SIDE - 1)) >> 6

    def strip(self, index: dsl.Int32) -> tuple[dsl.Int64, dsl.Int64]:
        """The first codes and scales of one of the tile's strips. Past N it is the last strip."""
        strip = dsl.min(self.first_strip + index, (self.n - 1) >> 4)
        panel = self.panels + dsl.Int64(strip >> 2) * dsl.Int64(self.across * PANEL_BYTES)
        part = strip & (PANEL_STRIPS - 1)
        scales = CODE_BYTES + part * STRIP_SCALES
        return panel + dsl.Int64(part * STRIP_CODES), panel + dsl.Int64(scales)


class Copies(dsl.Fixed):
    """This thread's share of the copies that fill a slot, with their addresses for panel 0."""

    def __init__(self, geometry: Geometry, operands: Operands, member: dsl.Int32) -> None:
        lane, strips, first = thread.lane(), geometry.strips, member * geometry.strips
        self.codes_at = geometry.tokens * ROW_BYTES + first * STRIP_BYTES
        self.scales_at = self.codes_at + strips * STRIP_CODES
        self.codes = [operands.strip(first + i)[0] + dsl.Int64(lane * CHUNK) for i in range(strips)]
        self.scales = operands.strip(first + (lane >> 2))[1] + dsl.Int64((lane & 3) * CHUNK)
        self.has_scales = lane < strips * STRIP_SCALES // CHUNK

        chunk, token = lane & (_ROW_CHUNKS - 1), member * 4 + (lane >> 3)
        tokens = [token + i for i in range(0, geometry.tokens, 4 * geometry.team_warps)]
        self.rows = []
        for each in tokens:
            address, exists = operands.row(each)
            # The panels in which this chunk lies inside x. In any other, it is filled with zeros.
            inside = dsl.select_(exists, (operands.k - chunk * (CHUNK // 2) + (SIDE - 1)) >> 6, 0)
            at = memory.swizzled(each, chunk, ROW_BYTES)
            self.rows.append((at, address + dsl.Int64(chunk * CHUNK), dsl.Int32(inside)))

    def start(self, slot: dsl.Int32, panel: dsl.Int32, when: dsl.Boolean) -> None:
        own, step = slot + thread.lane() * CHUNK, _times(panel, PANEL_BYTES)
        for index, source in enumerate(self.codes):
            copy(own + self.codes_at + index * STRIP_CODES, source + step, when)
        copy(own + self.scales_at, self.scales + step, when & self.has_scales)
        for at, source, inside in self.rows:
            copy(slot + at, source + _times(panel, ROW_BYTES), when, zeros=panel >= inside)
        dsl.ptx("cp.async.commit_group;")

    def prefetch(self, panel: dsl.Int32) -> None:
        for source in (*self.codes, self.scales):
            memory.prefetch(source + _times(panel, PANEL_BYTES))


def _times(count: dsl.Int32, size: int) -> dsl.Int64:
    return dsl.Int64(dsl.Uint32(count)) * size


def copy(at: dsl.Int32, source: dsl.Int64, when: dsl.Boolean, zeros: dsl.Boolean = None) -> None:
    """Start copying a chunk to shared memory, or clearing it if `zeros` holds."""
    extra = {} if zeros is None else {"zeros": zeros}
    instruction = f"@$when cp.async.cg.shared.global [$at], [$source], {CHUNK}"
    dsl.ptx(instruction + ", $zeros" * len(extra) + ";", at=at, source=source, when=when, **extra)


def place_of_warp(geometry: Geometry) -> Place:
    warp = dsl.Uint32(thread.uniform(thread.index() >> 5))
    return Place(dsl.Int32(warp // geometry.team_warps), dsl.Int32(warp % geometry.team_warps))


def sync_team(geometry: Geometry) -> None:
    """Teams of several warps keep in step with each other, and share the CTA's barrier."""
    if geometry.team_warps > 1:
        thread.sync_cta()
    else:
        thread.sync_warp()


@dsl.jit
def multiply(cta: Cta[Roles], operands: Operands, copies: Copies, place: Place) -> Sums:
    """This warp's sums over its team's panels."""
    geometry, ring = cta.roles.geometry, cta.shared.teams[place.team]
    sums = [warp_mma.zeros() for _ in range(geometry.strips * geometry.eights)]
    last = (geometry.stages - 1) * geometry.slot_bytes
    for stage in dsl.range_constexpr(geometry.stages - 1):
        early = place.team + stage * geometry.teams
        copies.start(ring + stage * geometry.slot_bytes, early, early < operands.across)

    ready, free = dsl.Int32(0), dsl.Int32(last)
    # A lone warp stops at its last panel. A larger team goes on meeting the others.
    spare = place.team if dsl.const_expr(geometry.team_warps > 1) else 0
    for panel in range(place.team, operands.across + spare, geometry.teams):
        ahead = panel + (geometry.stages - 1) * geometry.teams
        copies.start(ring + free, ahead, ahead < operands.across)
        if dsl.const_expr(operands.signal is not None):
            dsl.ptx("@$now griddepcontrol.launch_dependents;", now=panel >= operands.signal)
        dsl.ptx(f"cp.async.wait_group {geometry.stages - 1};")
        sync_team(geometry)  # Every thread's copies have landed.
        if panel < operands.across:
            sums = multiply_slot(cta.roles, copies, ring + ready, sums)
        sync_team(geometry)  # Every thread has read the slot.
        free, ready = ready, dsl.Int32(dsl.select_(ready == last, 0, ready + geometry.slot_bytes))
    return sums


def multiply_slot(roles: Roles, copies: Copies, slot: dsl.Int32, sums: Sums) -> Sums:
    """Four MMAs along K for each strip and each eight tokens."""
    geometry, lane, sums = roles.geometry, thread.lane(), list(sums)
    strips, eights = range(geometry.strips), geometry.eights
    first_codes = slot + copies.codes_at + lane * CHUNK
    first_scales = slot + copies.scales_at + (lane >> 2) * 8
    codes = [memory.load_shared_16_bytes(first_codes + i * STRIP_CODES) for i in strips]
    scales = [memory.load_shared_8_bytes(first_scales + i * STRIP_SCALES) for i in strips]
    for pair in range(2):  # One ldmatrix brings eight tokens' fragments for two MMAs.
        first_x = slot + memory.swizzled(lane & 7, 4 * pair + (lane >> 3), ROW_BYTES)
        x = [load_matrices(first_x + eight * warp_mma.N * ROW_BYTES) for eight in range(eights)]
        for odd in range(2):
            for strip in strips:
                weights = roles.decoder.fragment(codes[strip], scales[strip], 2 * pair + odd, [])
                for index, both in enumerate(x, start=strip * eights):
                    tokens = both[2 * odd : 2 * odd + 2]
                    sums[index] = mma(sums[index], weights, tokens, roles.decoder.mma_type)
    return sums


def mma(d: list[dsl.Float32], a: list[dsl.Int32], b: list[dsl.Int32], kind: str) -> Any:
    instruction = f"mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32"
    return dsl.ptx(f"{instruction} $inout, $a, $b, $inout;", inout=d, a=a, b=b)


def write_sums(cta: Cta[Roles], place: Place, sums: Sums) -> None:
    """As [token, feature], over the team's own ring."""
    geometry, lane = cta.roles.geometry, thread.lane()
    feature = place.member * geometry.strips * STRIP + (lane >> 2)
    first = cta.shared.teams[place.team] + (lane & 3) * 2 * geometry.pitch + 4 * feature
    for index, four in enumerate(sums):
        strip, eight = divmod(index, geometry.eights)
        for each, value in enumerate(four):
            token, row = eight * warp_mma.N + each % 2, strip * STRIP + each // 2 * 8
            memory.store_shared_word(first + (token * geometry.pitch + 4 * row), value)


def read_sums(cta: Cta[Roles], token: dsl.Int32, feature: dsl.Int32) -> Sums:
    """Each team's sums for four neighbouring features of the tile."""
    geometry = cta.roles.geometry
    at = token * geometry.pitch + 4 * feature
    return [memory.load_shared_floats(cta.shared.teams[i] + at) for i in range(geometry.teams)]


@dataclass(frozen=True)
class Roles(dsl.Fixed):
    geometry: Geometry
    decoder: Fp16 = field(default_factory=Bf16)
    output: str = "bf16"
    """The type of y and of the bias, by its name in PTX."""
    overlaps: bool = True
    """Take part in programmatic dependent launch (PDL), which came with sm_90."""
    multiply: Callable[..., Sums] = multiply


@dsl.jit
def linear(roles: Roles, args: Any) -> None:
    geometry = roles.geometry
    cta, place = Cta(roles, args, geometry.shared), place_of_warp(geometry)
    # CTAs that read the same weights are neighbours, so that all but one find them in the L2.
    index, columns = dsl.Uint32(thread.cta_index()), dsl.Uint32(args.tile_columns)
    first_token = dsl.Int32(index % columns) * geometry.tokens
    first_feature = dsl.Int32(index // columns) * geometry.features
    row = functools.partial(_row_of_x, args, first_token)
    signal = args.signal if dsl.const_expr(roles.overlaps) else None
    operands = Operands(args.panels, first_feature >> 4, args.n, args.k, row, signal)
    copies = Copies(geometry, operands, place.member)

    if dsl.const_expr(roles.overlaps):
        for panel in range(place.team, args.prefetch_panels, geometry.teams):
            copies.prefetch(panel)
        thread.wait_for_previous_launch()

    # A thread stores the same four features of several tokens. The main loop hides these loads.
    across = 1 << (geometry.features // QUAD - 1).bit_length()
    quad = (thread.index() & (across - 1)) * QUAD
    scale, biases = load_scale(cta), [load_bias(cta, first_feature + quad + i) for i in range(QUAD)]

    write_sums(cta, place, roles.multiply(cta, operands, copies, place))
    thread.sync_cta()
    if (quad < geometry.features) & (first_feature + quad < args.y_columns):
        count = dsl.min(args.m - first_token, geometry.tokens)
        for token in range(thread.index() // across, count, geometry.threads // across):
            parts = read_sums(cta, token, quad)
            store(cta, first_token + token, first_feature + quad, parts, scale, biases, True)


def _row_of_x(args: Any, first: dsl.Int32, token: dsl.Int32) -> tuple[dsl.Int64, dsl.Boolean]:
    row = dsl.min(first + token, args.m - 1)
    return args.x + dsl.Int64(row) * dsl.Int64(2 * args.k), first + token < args.m


@functools.cache
def kernel_of(roles: Roles) -> Kernel:
    geometry = roles.geometry
    is_ragged = geometry.tokens % math.lcm(warp_mma.N, 4 * geometry.team_warps)
    if roles.multiply is multiply and (is_ragged or geometry.strips > 8):
        raise ValueError(
            f"{geometry} cannot be built. Its tokens must be a multiple of 8 and of four for each "
            "warp of a team, and a warp takes at most 8 strips"
        )
    sizes = ("m", "n", "k", "y_columns", "bias_count", "tile_columns", "prefetch_panels", "signal")
    parameters = {
        **dict.fromkeys(("x", "panels", "y", "tensor_scale", "bias"), Parameter.POINTER),
        **dict.fromkeys(sizes, Parameter.INT32),
    }
    threads, shared = geometry.threads, geometry.shared
    return Kernel(
        "portable", linear, roles, parameters, threads, shared.bytes, shared_parts=shared.parts
    )
