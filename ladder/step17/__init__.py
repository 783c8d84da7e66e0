"""Let a CTA that has finished its tile take over that of a CTA which has not started."""

from ladder import step16
from ladder.step13.store import run_store_warp
from ladder.step17.schedule import Stealing, load_and_claim
from ladder.tuning.tuned_step import TunedStep

STEP = TunedStep.of(
    step16.STEP.but(
        title="Cluster launch control",
        schedule=Stealing(64),
        helpers=(load_and_claim, run_store_warp),
    ),
    step16.STEP.space,
    step16.STEP.published,
).of_folder(__name__)
