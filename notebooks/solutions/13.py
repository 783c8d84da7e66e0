from common.device import dsl, tma
from common.device.ring import Cursor
from ladder.step10.loader import load_tile
from ladder.step13.store import send_tile


@dsl.jit
def load_and_store(cta):
    cursor, buffer = Cursor.start(), dsl.Int32(0)
    tile = cta.roles.schedule.first(cta)
    while tile.exists:
        cursor = load_tile(cta, tile, cursor)
        # The ring runs dry while this warp serves the epilogue, so each tile starts cold.
        buffer = send_tile(cta, tile, buffer)
        tile = cta.roles.schedule.next(cta, tile)
    tma.wait_stores_read(pending=0)


solution = load_and_store
