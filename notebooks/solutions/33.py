from math import ceil

from ladder.step33.exercise import PAIRS, PATCHES


def patch_for(m, n):
    def cost(patch):
        rows, columns = patch
        patches = ceil(m / (256 * rows)) * ceil(n / (256 * columns))
        waves = ceil(patches / (PAIRS // (rows * columns)))
        return waves, 1 / rows + 1 / columns

    return min(PATCHES, key=cost)


solution = patch_for
