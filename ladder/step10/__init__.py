"""A working SM120 GEMM: one warp loads by TMA, and eight multiply fragments in their registers.

It follows version 1 of Colfax Research's "Optimizing an NVFP4 Blockscaled GEMM on RTX PRO 6000".
"""

from common.device import mma
from common.runtime.targets import SM120, SM121
from ladder.step import Step
from ladder.step10.epilogue import drain
from ladder.step10.fragments import read_fragments
from ladder.step10.geometry import Geometry, cublas_layout
from ladder.step10.kernel import gemm, multiply
from ladder.step10.loader import run_loader
from ladder.step10.roles import Persistent, Roles
from ladder.step10.store import Store

STEP = Step(
    title="A working SM120 kernel",
    targets=(SM120, SM121),
    roles=Roles(
        skeleton=gemm,
        geometry=Geometry(),
        helpers=(run_loader,),
        a_scale_layout=cublas_layout,
        read=read_fragments,
        mma=mma.block_scaled,
        multiply=multiply,
        drain=drain,
        store=Store(),
        schedule=Persistent(),
    ),
).of_folder(__name__)
