"""Any SM120 step but 17, rebuilt so that its pipelines and barriers can meet a Hopper GPU."""

from common.device import mma
from common.runtime.targets import SM90
from ladder.step import Step


def on_hopper(step: Step) -> Step:
    """The same kernel with the block-scaled MMA in software. Its speed says nothing of SM120's."""
    name = f"{step.name} (software MMA)"
    rebuilt = step.but(name=name, targets=(SM90,), mma=mma.block_scaled_in_software)
    return rebuilt.trusted_like(step)
