from common.device import dsl, memory, thread
from ladder.step00.output import place_in_c


def from_neighbour(word):
    return dsl.ptx("shfl.sync.bfly.b32 $out, $word, 1, 31, 0xffffffff;", out=dsl.Int32, word=word)


def choose(condition, these, those):
    return [dsl.Int32(dsl.select_(condition, a, b)) for a, b in zip(these, those, strict=True)]


@dsl.jit
def store(cta, row, column, pairs):
    odd = thread.lane() & 1
    for first in dsl.range_constexpr(0, len(pairs), 8):
        left, right = pairs[first : first + 4], pairs[first + 4 : first + 8]
        # The even lane ends up with the left halves of both rows, and the odd lane with the right.
        got = list(map(from_neighbour, choose(odd == 1, left, right)))
        rows = (choose(odd == 1, got, left), choose(odd == 1, right, got))
        for down in dsl.range_constexpr(2):
            address, inside = place_in_c(cta, row - odd + down, column + 8 * odd, first)
            if inside:
                memory.store_global_16_bytes(address, rows[down])


solution = store
