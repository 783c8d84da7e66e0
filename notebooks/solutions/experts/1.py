def solution(assignments: int, experts: int, tile_rows: int) -> int:
    # An expert's first row starts a tile. After that, it takes `tile_rows` more to start another.
    busy = min(experts, assignments)
    return busy + (assignments - busy) // tile_rows
