"""Few tokens: one CTA, with 128 rows of weights on the MMA's tall side and the tokens on the other.

The tile is that of FlashInfer's low-latency GEMM, and of gau-nernst's gpu-mode-kernels.
"""

from dataclasses import replace

from ladder import step33
from ladder.step34.kernel import Geometry, gemm, multiply
from ladder.thin.kernel import load_stage, store_sums
from ladder.thin.roles import ThinRoles, WholeK
from ladder.thin.settings import by_tokens

_ROLES = ThinRoles(
    skeleton=gemm,
    geometry=Geometry(),
    grid=WholeK(),
    load_stage=load_stage,
    multiply=multiply,
    store=store_sums,
)
STEP = by_tokens(replace(step33.STEP.but(title="One narrow CTA"), roles=_ROLES)).of_folder(__name__)
