"""Give the stores a warp of their own, so that no MMA warp has more to do than the others."""

from ladder import step12
from ladder.step10.loader import run_loader
from ladder.step13.store import HandOver, run_store_warp

STEP = step12.STEP.but(
    title="A store warp", helpers=(run_loader, run_store_warp), store=HandOver()
).of_folder(__name__)
