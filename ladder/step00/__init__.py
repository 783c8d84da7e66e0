"""A working tcgen05 GEMM: two CTAs on a 256×256 tile, seven warps in four roles.

It follows the first kernel of Pranjal's "Outperforming cuBLAS on NVFP4".
"""

from common.runtime.targets import SM100, SM103
from common.schedule import RowMajor
from ladder.step import Step
from ladder.step00.accumulators import OneAccumulator
from ladder.step00.epilogue import drain
from ladder.step00.geometry import Geometry, whole_groups
from ladder.step00.kernel import gemm, load_operands, load_scales, multiply, thread_zero_of_warp
from ladder.step00.output import store
from ladder.step00.roles import Roles

STEP = Step(
    title="A working tcgen05 kernel",
    targets=(SM103, SM100),
    roles=Roles(
        skeleton=gemm,
        geometry=Geometry(),
        one_lane=thread_zero_of_warp,
        k_extent=whole_groups,
        load_operands=load_operands,
        load_scales=load_scales,
        multiply=multiply,
        accumulators=OneAccumulator(),
        drain=drain,
        store=store,
        schedule=RowMajor(),
        exact_threads=False,
    ),
).of_folder(__name__)
