"""Let a tile's last stores finish while the next tile is already being multiplied."""

from ladder import step11
from ladder.step12.store import PipelinedStore

STEP = step11.STEP.but(title="A store pipeline", store=PipelinedStore()).of_folder(__name__)
