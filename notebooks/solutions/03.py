from common.device import dsl
from ladder.step00.epilogue import release
from ladder.step03.exercise import read, write


@dsl.jit
def drain(cta, tile, d, cursor, scale):
    # After the release, the shared columns belong to the next tile. The band that they reach into
    # is pieced together from what was read before the release and what is read after it.
    if cursor.parity == 0:
        shared = read(d, 220, 36)
        release(cta, cursor)
        write(cta, tile, 224, shared[4:], scale)
        write(cta, tile, 192, read(d, 192, 28) + shared[:4], scale)
        for first in dsl.range_constexpr(0, 192, 32):
            write(cta, tile, first, read(d, first, 32), scale)
    else:
        shared = read(d, 0, 36)
        release(cta, cursor)
        write(cta, tile, 0, shared[:32], scale)
        write(cta, tile, 32, shared[32:] + read(d, 36, 28), scale)
        for first in dsl.range_constexpr(64, 256, 32):
            write(cta, tile, first, read(d, first, 32), scale)


solution = drain
