from common.device import memory, thread


def a_codes(geometry, codes, row, k):
    g, t = thread.lane() // 4, thread.lane() % 4
    return [
        memory.load_shared(
            codes + memory.swizzled(row + g + down, k // 32 + half, geometry.code_row_bytes) + 4 * t
        )
        for half in (0, 1)
        for down in (0, 8)
    ]


solution = a_codes
