import torch

import ladder
from common.device import dsl, memory, thread
from common.display import diagrams
from ladder import basics


@ladder.kernel(threads=128)
def row_sums(x: torch.Tensor, out: torch.Tensor, rows: int, columns: int):
    row = thread.cta_index() * 128 + thread.index()
    if row < rows:
        total = dsl.Float32(0)
        for column in range(columns):
            total += memory.load_global_float(x + 4 * (row * columns + column))
        memory.store_global_float(out + 4 * row, total)


def launch(x, out):
    rows, columns = x.shape
    row_sums(x, out, rows, columns, grid=(rows + 127) // 128)


solution = launch
