"""Store 256 bits at a time, so that each lane writes whole sectors of memory."""

from ladder import step03
from ladder.step04.store import store_wide

STEP = step03.STEP.but(title="256-bit stores", store=store_wide).of_folder(__name__)
