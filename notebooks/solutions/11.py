import math


def width(sm_count, tile_m, tile_n):
    # A wave reads width × tile_n + sm_count / width × tile_m rows, which is least when the two
    # are equal. But a wave that ends part of the way along a row reads all of that row's panel.
    square = math.sqrt(sm_count * tile_m / tile_n)
    near = range(max(1, round(square) - 2), round(square) + 3)
    return min(near, key=lambda w: w * tile_n + math.ceil(sm_count / w) * tile_m)


solution = width
