"""Few tokens: swap the operands, narrow the tile to the tokens, and fill the SM with stages.

The narrow tile and the deep ring are as in the small-M kernel of imp (github.com/kekzl/imp).
"""

from dataclasses import replace

from common.device import mma
from ladder import step17
from ladder.step10.kernel import multiply
from ladder.step18.kernel import Geometry, Roles, gemm, read_fragments
from ladder.thin.kernel import load_stage, store_sums
from ladder.thin.roles import WholeK
from ladder.thin.settings import by_tokens

_ROLES = Roles(
    skeleton=gemm,
    geometry=Geometry(),
    grid=WholeK(),
    load_stage=load_stage,
    read=read_fragments,
    mma=mma.block_scaled,
    multiply=multiply,
    store=store_sums,
)
STEP = by_tokens(replace(step17.STEP.but(title="A narrow tile"), roles=_ROLES)).of_folder(__name__)
