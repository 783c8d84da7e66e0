import math


def solution(rows: int) -> list[int]:
    boxes = math.ceil(rows / 32)
    tiles = math.ceil(boxes / 8)
    each, extra = divmod(boxes, tiles)
    return [32 * (each + (tile < extra)) for tile in range(tiles)]
