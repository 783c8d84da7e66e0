"""Start the first loads sooner, hand the accumulator over sooner, and choose settings by shape."""

from ladder import step09, step32
from ladder.step33 import settings
from ladder.step33.drain import ReleaseFirst
from ladder.step33.start import PrefetchFirst
from ladder.tuning.tuned_step import TunedStep

STEP = TunedStep.of(
    step32.STEP.but(title="Start sooner", skeleton=PrefetchFirst(), drain=ReleaseFirst()),
    settings.SPACE,
    settings.published,
    rival=step09.STEP,
).of_folder(__name__)
