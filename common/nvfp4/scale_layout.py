"""cuBLASLt's layout of block scales (VEC16), which tcgen05.cp reads as it is."""

import torch

from common.sizes import ceil_div

ATOM_ROWS = 128
ATOM_COLUMNS = 4
ATOM_BYTES = ATOM_ROWS * ATOM_COLUMNS


def offset(row: int, column: int, columns: int) -> int:
    """The byte that holds scale (row, column) of a matrix with `columns` scales in a row."""
    atom = row // ATOM_ROWS * ceil_div(columns, ATOM_COLUMNS) + column // ATOM_COLUMNS
    return atom * ATOM_BYTES + row % 32 * 16 + row % ATOM_ROWS // 32 * 4 + column % ATOM_COLUMNS


def swizzle(scales: torch.Tensor) -> torch.Tensor:
    """Row-major scales to uint8 [atoms down, atoms across, 512], padded with zeros.

    The padding must be zeros: stale memory may hold a NaN, and 0 × NaN spoils a whole row.
    """
    rows, columns = scales.shape
    down, across = ceil_div(rows, ATOM_ROWS), ceil_div(columns, ATOM_COLUMNS)
    padded = scales.new_zeros((down * ATOM_ROWS, across * ATOM_COLUMNS), dtype=torch.uint8)
    padded[:rows, :columns] = scales.view(torch.uint8)
    atoms = padded.view(down, ATOM_ROWS // 32, 32, across, ATOM_COLUMNS).permute(0, 3, 2, 1, 4)
    return atoms.contiguous().view(down, across, ATOM_BYTES)
