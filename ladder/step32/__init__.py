"""Spread a tile's stores over the time that the next tile takes, so that they never crowd it."""

from ladder import step31
from ladder.step32.drain import PacedDrain

STEP = step31.STEP.but(title="Pace the stores", drain=PacedDrain(pause_ns=50)).of_folder(__name__)
