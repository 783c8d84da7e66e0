"""Sweep a band of A along N, and ask the L2 to keep that band while B and C stream past."""

from ladder import step30
from ladder.step31.sweep import Sweep

STEP = step30.STEP.but(title="Keep A in the L2", schedule=Sweep(rows=4, columns=2)).of_folder(
    __name__
)
