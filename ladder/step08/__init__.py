"""End K with MMAs of K=64, so that the tail fits it exactly."""

from ladder import step07
from ladder.step08.plan import FoldedTail

STEP = step07.STEP.but(title="Fold the tail", k_extent=FoldedTail()).of_folder(__name__)
