from common.device import dsl
from common.device.ring import Cursor
from ladder.step10.loader import load_tile
from ladder.step17.schedule import claim_next


@dsl.jit
def claim_and_load(cta):
    cursor = Cursor.start()
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        # Still one request a tile, and only after the last was granted.
        claim_next(cta, tile)
        cursor = load_tile(cta, tile, cursor)
        tile = cta.roles.schedule.next(cta, tile)


solution = claim_and_load
