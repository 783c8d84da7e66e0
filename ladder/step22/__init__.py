"""Expand only B. wgmma takes A from registers, and a wide tile makes decoding it there cheap."""

from ladder import step21
from ladder.step21.schedule import Bands
from ladder.step22.main_loop import decode_a_and_multiply
from ladder.step22.operands import HalfExpandedGeometry, PackedAExpandedB, load_packed_a

STEP = step21.STEP.but(
    title="Expand only B",
    operands=PackedAExpandedB(),
    geometry=HalfExpandedGeometry(),
    load_stage=load_packed_a,
    multiply=decode_a_and_multiply,
    schedule=Bands(height=16),  # A row of A is now the cheaper to keep in the L2.
).of_folder(__name__)
