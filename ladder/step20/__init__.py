"""NVFP4 on a GPU with no FP4 tensor cores: decode to FP16 inside a pipelined wgmma main loop."""

from common.runtime.targets import SM90
from common.schedule import RowMajor
from ladder.step import Step
from ladder.step20.geometry import DecodingGeometry
from ladder.step20.kernel import (
    PackedOperands,
    decode_a_and_multiply,
    gemm,
    load_and_decode_b,
    load_packed,
    store_tile,
)
from ladder.step20.roles import Roles

STEP = Step(
    title="Decode in the main loop",
    targets=(SM90,),
    roles=Roles(
        skeleton=gemm,
        geometry=DecodingGeometry(),
        operands=PackedOperands(),
        produce=load_and_decode_b,
        load_stage=load_packed,
        multiply=decode_a_and_multiply,
        store=store_tile,
        schedule=RowMajor(),
    ),
).of_folder(__name__)
