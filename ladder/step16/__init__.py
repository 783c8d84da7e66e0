"""Let the GPU choose: time many settings for each shape, and run the one that won."""

from common.runtime.gpu import Gpu
from common.sizes import Shape
from ladder import step15
from ladder.step import Step
from ladder.step11.schedule import Strips
from ladder.step16.settings import SPACE, estimate, nearest_published
from ladder.tuning import winners
from ladder.tuning.tuned_step import TunedStep

# As it stands, it has the published setting for the smallest shapes.
STEP = TunedStep.of(
    step15.STEP.but(title="Autotuning", schedule=Strips(64)), SPACE, nearest_published
).of_folder(__name__)


def best_step(shape: Shape, gpu: Gpu) -> Step:
    """The winner that `ladder.tune` found for this shape on this GPU, or else our best guess."""
    winner = winners.recall(STEP, shape, gpu)
    return STEP.with_setting(winner.setting if winner else estimate(shape, gpu.sm_count))
