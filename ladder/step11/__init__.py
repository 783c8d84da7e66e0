"""Walk the tiles in strips, so that the tiles which run together share their operands."""

from ladder import step10
from ladder.step11.schedule import Strips

STEP = step10.STEP.but(title="Tile swizzle", schedule=Strips()).of_folder(__name__)
