import math


def choose(m, n, clusters):
    def columns_of_mmas(width):
        tiles = math.ceil(n / 256) * math.ceil(m / width)
        return math.ceil(tiles / clusters) * width

    # Of equals take the widest, which decodes each weight the fewest times.
    return min((256, 224, 192, 160, 128), key=columns_of_mmas)


solution = choose
