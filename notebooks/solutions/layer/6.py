# Round each boundary, and not the length. One warp's end is then the next one's start, the last
# ends at `panels`, and no two stretches differ by more than one.
def solution(warp, warps, panels):
    return warp * panels // warps, (warp + 1) * panels // warps
