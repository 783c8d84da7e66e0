"""Layouts of block scales: cuBLASLt's (VEC16), which tcgen05.cp reads as it is, and its kin."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from common.sizes import ceil_div

ATOM_ROWS = 128
ATOM_COLUMNS = 4
ATOM_BYTES = ATOM_ROWS * ATOM_COLUMNS


@dataclass(frozen=True)
class Layout:
    """Atoms of `rows` × 4 scales, in row-major order. A row's four scales are one 32-bit word.

    An atom is cut into runs of `run` rows, and takes one word from each run in turn.
    """

    rows: int = ATOM_ROWS
    run: int = 32

    def __post_init__(self) -> None:
        if not 0 < self.run <= self.rows or self.rows % self.run:
            raise ValueError(f"an atom of {self.rows} rows is not made of runs of {self.run}")

    def offset(self, row: int, column: int, columns: int) -> int:
        """The byte that holds scale (row, column), given the matrix's columns of scales."""
        atom = row // self.rows * ceil_div(columns, ATOM_COLUMNS) + column // ATOM_COLUMNS
        word = row % self.run * (self.rows // self.run) + row % self.rows // self.run
        return (atom * self.rows + word) * ATOM_COLUMNS + column % ATOM_COLUMNS

    def __call__(self, scales: torch.Tensor) -> torch.Tensor:
        """Row-major scales to uint8 [atoms down, atoms across, bytes], padded with zeros.

        The padding must be zeros: stale memory may hold a NaN, and 0 × NaN spoils a whole row.
        """
        rows, columns = scales.shape
        down, across = ceil_div(rows, self.rows), ceil_div(columns, ATOM_COLUMNS)
        padded = scales.new_zeros((down * self.rows, across * ATOM_COLUMNS), dtype=torch.uint8)
        padded[:rows, :columns] = scales.view(torch.uint8)
        runs = padded.view(down, self.rows // self.run, self.run, across, ATOM_COLUMNS)
        return runs.permute(0, 3, 2, 1, 4).contiguous().view(down, across, self.rows * ATOM_COLUMNS)

    @property
    def repack(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """For `NVFP4Tensor.repacked_scales`, which keeps one buffer for each such function."""
        return swizzle if self == CUBLAS else self


CUBLAS = Layout()


def offset(row: int, column: int, columns: int) -> int:
    """The byte of cuBLASLt's layout that holds a matrix's scale (row, column)."""
    return CUBLAS.offset(row, column, columns)


def swizzle(scales: torch.Tensor) -> torch.Tensor:
    """Row-major scales to cuBLASLt's layout, as uint8 [atoms down, atoms across, 512]."""
    return CUBLAS(scales)


def unswizzle(atoms: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """The row-major scales of a matrix, from cuBLASLt's layout in any shape."""
    down, across, _ = swizzled_shape(rows, columns)
    runs = atoms.reshape(down, across, CUBLAS.run, ATOM_ROWS // CUBLAS.run, ATOM_COLUMNS)
    padded = runs.permute(0, 3, 2, 1, 4).reshape(down * ATOM_ROWS, across * ATOM_COLUMNS)
    return (padded if padded.shape == (rows, columns) else padded[:rows, :columns]).contiguous()


def swizzled_shape(rows: int, columns: int) -> tuple[int, int, int]:
    return ceil_div(rows, ATOM_ROWS), ceil_div(columns, ATOM_COLUMNS), ATOM_BYTES
