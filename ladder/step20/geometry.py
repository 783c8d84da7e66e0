"""The sizes that were chosen, and every size that follows from them."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import ClassVar

from common.device import dsl, thread, wgmma
from common.device.shared import Barriers, Buffer, SharedPlan
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_ROWS
from common.sizes import Shape, at_least, require, round_up
from ladder.roles import DEFAULT_SHAPE

GROUP_WARPS = thread.WARPGROUP // thread.WARP
CONSUMERS = 2
"""Warpgroups 0 and 1 multiply and store. Those after them produce."""
CONSUMER_WARPS = CONSUMERS * GROUP_WARPS

LINE_K = wgmma.ROW_BYTES // 2
"""The FP16 values in one line of the 128-byte swizzle."""

STORE_ROWS = wgmma.M // GROUP_WARPS
STORE_COLUMNS = LINE_K
"""A warp stores its own rows of an MMA's result, in boxes of this many columns."""
STORE_BYTES = STORE_ROWS * STORE_COLUMNS * 2


@dataclass(frozen=True)
class Geometry(dsl.Fixed, abc.ABC):
    """What the skeleton and the epilogue need to know of any Hopper kernel."""

    tile_m: int
    tile_n: int
    stage_k: int
    stages: int
    producers: int
    producer_registers: int
    store_stages: int
    cluster: int = 1
    default_shape: ClassVar[Shape] = DEFAULT_SHAPE

    def __post_init__(self) -> None:
        require(self, "cluster", range(1, 9))
        require(self, "stages", at_least(1))
        require(self, "store_stages", at_least(1))
        require(self, "producers", range(1, 7), "a CTA has at most 8 warpgroups")
        require(self, "producer_registers", range(24, self.launch_registers + 1, 8))
        self.check_tile()

    def check_tile(self) -> None:
        """Refuse a tile that the consumers' wgmmas cannot cover."""
        slab = self.cluster * CONSUMERS * wgmma.M
        require(self, "tile_m", (slab, 2 * slab), "each consumer takes one or two MMAs' rows")
        widest = min(256, 2 * (self.consumer_registers - 8) // self.slabs)
        require(self, "tile_n", range(8, widest + 1, 8), "an MMA's width, with sums in registers")

    @property
    def threads(self) -> int:
        return (CONSUMERS + self.producers) * thread.WARPGROUP

    @property
    def launch_registers(self) -> int:
        """What each thread starts with. Registers come in eights, out of an SM's 65,536."""
        return 65_536 // self.threads // 8 * 8

    @property
    def consumer_registers(self) -> int:
        """Those and all that the producers give up."""
        spare = (self.launch_registers - self.producer_registers) * self.producers
        return self.launch_registers + spare // CONSUMERS // 8 * 8

    @property
    def cta_rows(self) -> int:
        return self.tile_m // self.cluster

    @property
    def consumer_rows(self) -> int:
        return self.cta_rows // CONSUMERS

    @property
    def slabs(self) -> int:
        """The MMAs that a consumer stacks along M."""
        return self.consumer_rows // wgmma.M

    @property
    def staging(self) -> Buffer:
        """The boxes on their way to C. Each consumer warp has its own."""
        return Buffer(self.store_stages * STORE_BYTES, CONSUMER_WARPS)

    @property
    @abc.abstractmethod
    def stage_bytes(self) -> int:
        """What TMA brings to one CTA for one stage."""

    @property
    @abc.abstractmethod
    def shared(self) -> SharedPlan:
        """It has a ring named `operands`, which the loader fills."""


@dataclass(frozen=True)
class DecodingGeometry(Geometry):
    # Tall, because A is decoded straight into registers and B must go through shared memory.
    tile_m: int = 256
    tile_n: int = 128
    # 64 bytes a row: one 16-byte load for each of the four threads that share a row of an MMA.
    stage_k: int = 128
    stages: int = 4
    decoded_stages: int = 3
    producers: int = 2
    producer_registers: int = 48
    store_stages: int = 1

    def __post_init__(self) -> None:
        require(self, "cluster", [1], "each CTA loads and decodes the whole of its tile")
        require(self, "stage_k", [128], "the four threads of a row decode 32 values each")
        require(self, "decoded_stages", at_least(2), "one is held until the next is ready")
        super().__post_init__()

    @property
    def code_row_bytes(self) -> int:
        return self.stage_k // 2

    @property
    def stage_bytes(self) -> int:
        codes = (self.tile_m + self.tile_n) * self.code_row_bytes
        return codes + self.scale_bytes(self.tile_m) + self.scale_bytes(self.tile_n)

    def scale_bytes(self, rows: int) -> int:
        """Of one stage, in whole atoms."""
        return round_up(rows, ATOM_ROWS) * self.stage_k // BLOCK

    def decoded_offset(self, k: int) -> tuple[int, int]:
        """Where value `k` of decoded B lies: the start of its panel of lines, and its byte."""
        panel, within = divmod(k, LINE_K)
        return panel * self.tile_n * wgmma.ROW_BYTES, within * 2

    @property
    def shared(self) -> SharedPlan:
        return SharedPlan(
            rings={
                "operands": Barriers(self.stages, free_arrivals=CONSUMER_WARPS + GROUP_WARPS),
                "decoded": Barriers(self.decoded_stages, GROUP_WARPS, CONSUMER_WARPS),
            },
            buffers={
                "a": Buffer(self.tile_m * self.code_row_bytes, self.stages),
                "b": Buffer(self.tile_n * self.code_row_bytes, self.stages),
                "a_scales": Buffer(self.scale_bytes(self.tile_m), self.stages),
                "b_scales": Buffer(self.scale_bytes(self.tile_n), self.stages),
                "b_decoded": Buffer(self.tile_n * self.stage_k * 2, self.decoded_stages),
                "staging": self.staging,
            },
        )
