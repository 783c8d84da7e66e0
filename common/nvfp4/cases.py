"""Test data for a product, and how far from the reference a right result may be."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from common.messages import without_traceback
from common.nvfp4 import quantizer
from common.nvfp4.elements import BLOCK
from common.nvfp4.tensor import NVFP4Tensor, product_shape

_PIECE_ELEMENTS = 2**24
"""Large matrices are made and checked in pieces, so that no FP32 or FP64 copy is ever whole."""
_UNQUANTIZED_ROWS = 1024
_FULL_CHECK_MACS = 2**40
"""Above this many multiply-adds, a sample of the rows is compared."""


class VerificationError(AssertionError):
    """A kernel's result is wrong."""

    def __init__(self, message: str, value: torch.Tensor | None = None) -> None:
        super().__init__(message)
        self.address = None if value is None else value.data_ptr()
        """Of the wrong `value` that the message shows, which is a view of the result."""

    def _render_traceback_(self) -> list[str]:
        return without_traceback(self)


@dataclass(frozen=True)
class Case:
    """Two operands. With `exact`, FP32 accumulates their product without any rounding."""

    name: str
    a: NVFP4Tensor
    b: NVFP4Tensor
    exact: bool = False
    unquantized: tuple[torch.Tensor, torch.Tensor] | None = None
    """The first rows of A and B, as they were before they were quantised."""

    def check(self, c: torch.Tensor, dtype: torch.dtype = torch.float16) -> float:
        """Raise unless `c` is a right product. Returns the share of the bound that it uses."""
        m, n, k = product_shape(self.a, self.b)
        if c.shape != (m, n) or c.dtype != dtype:
            name = str(dtype).removeprefix("torch.")
            raise VerificationError(f"expected {name} {[m, n]}, got {c.dtype} {list(c.shape)}")
        if not c.numel():
            return 0.0
        if c.amax().isnan():
            raise self._error(c, c.isnan(), "are NaN, or were never written")
        used = max(self._check_rows(c, rows) for rows in _row_pieces(m, n, k, c.device))
        if self.unquantized:
            x, y = (rows[:_UNQUANTIZED_ROWS] for rows in self.unquantized)
            _check_against_unquantized(c[: len(x), : len(y)], x, y)
        return used

    def _check_rows(self, whole: torch.Tensor, rows: torch.Tensor) -> float:
        a, c = self.a.dequantize(torch.float64, rows), whole[rows]
        expected, bound = (torch.empty_like(c, dtype=torch.float64) for _ in range(2))
        for columns in row_slices(*self.b.shape):
            b = self.b.dequantize(torch.float64, columns)
            expected[:, columns] = a @ b.T
            if not self.exact:
                bound[:, columns] = _error_bound(expected[:, columns], a, b, c.dtype)
        if self.exact:
            wrong, used = c != expected.to(c.dtype), 0.0
        else:
            share = (c - expected).abs() / bound
            wrong, used = ~(share <= 1), share.max().item()
        if wrong.any():
            raise self._error(whole, wrong, "are wrong", rows)
        return used

    def _error(
        self, c: torch.Tensor, wrong: torch.Tensor, problem: str, rows: torch.Tensor | None = None
    ) -> VerificationError:
        bad_rows, bad_columns = wrong.any(1).nonzero()[:, 0], wrong.any(0).nonzero()[:, 0]
        column = int(wrong[bad_rows[0]].nonzero()[0, 0])
        count = sum(int(wrong[piece].sum()) for piece in row_slices(*wrong.shape))
        if rows is not None:
            bad_rows = rows[bad_rows]
        row = int(bad_rows[0])
        a = self.a.dequantize(torch.float64, slice(row, row + 1))
        expected = (a * self.b.dequantize(torch.float64, slice(column, column + 1))).sum()
        return VerificationError(
            f"On {self.name} data, {count} of {wrong.numel()} outputs {problem}, within rows "
            f"{bad_rows[0]}–{bad_rows[-1]} and columns {bad_columns[0]}–{bad_columns[-1]}. "
            f"The first is C[{row}, {column}]. It is {c[row, column].item()}, and should be "
            f"{expected.item()}.",
            c[row, column],
        )


def exact_case(m: int, n: int, k: int, seed: int = 0, device: torch.device | str = "cpu") -> Case:
    """All 16 codes at random under coarse scales, so that every order of summation agrees."""
    generator = torch.Generator().manual_seed(seed)
    # Long sums leave fewer of FP32's bits for the scales.
    choices = torch.tensor([0.5, 1.0, 1.5, 2.0] if k <= 2**15 else [1.0])

    def operand(rows: int, tensor_scale: float) -> NVFP4Tensor:
        codes = torch.randint(256, (rows, k // 2), generator=generator, dtype=torch.uint8)
        scales = choices[torch.randint(len(choices), (rows, k // BLOCK), generator=generator)]
        return NVFP4Tensor(codes, scales.to(torch.float8_e4m3fn), tensor_scale).to(device)

    a, b = operand(m, 0.5), operand(n, 0.25)
    # Every term is a whole number of units, and by Cauchy–Schwarz no partial sum exceeds this.
    unit = choices[0].item() / 2
    if m and n and _longest_row(a) * _longest_row(b) / unit**2 >= 2**24:
        raise ValueError(f"K = {k} is too long for FP32 to accumulate exactly. Use a smaller K")
    return Case("exact", a, b, exact=True)


def gaussian_case(
    m: int,
    n: int,
    k: int,
    seed: int = 0,
    device: torch.device | str = "cpu",
    tensor_scale: float | None = None,
) -> Case:
    """Standard normal values, quantised."""
    generator = torch.Generator(device).manual_seed(seed)
    a, x = _gaussian_operand(m, k, generator, tensor_scale)
    b, y = _gaussian_operand(n, k, generator, tensor_scale)
    return Case("Gaussian", a, b, unquantized=(x, y))


def row_slices(rows: int, columns: int) -> list[slice]:
    """A matrix's rows, in pieces that take little memory whatever their type."""
    height = max(1, _PIECE_ELEMENTS // max(1, columns))
    return [slice(top, min(top + height, rows)) for top in range(0, max(1, rows), height)]


def _gaussian_operand(
    rows: int, k: int, generator: torch.Generator, tensor_scale: float | torch.Tensor | None
) -> tuple[NVFP4Tensor, torch.Tensor]:
    """The operand, and its first rows before they were quantised."""
    pieces, start = row_slices(rows, k), generator.get_state()

    def values() -> Iterator[torch.Tensor]:
        generator.set_state(start)
        for piece in pieces:
            size = (piece.stop - piece.start, k)
            yield torch.randn(size, generator=generator, device=generator.device)

    first_rows = next(values())[:_UNQUANTIZED_ROWS].clone()
    if tensor_scale is None and len(pieces) > 1:  # All the pieces need the same one.
        largest = max(float(x.abs().max()) for x in values())
        tensor_scale = quantizer.quantize(torch.full((1, BLOCK), largest)).tensor_scale
    parts = [quantizer.quantize(x, tensor_scale) for x in values()]
    codes = torch.cat([part.codes for part in parts])
    scales = torch.cat([part.scales.view(torch.uint8) for part in parts])
    return NVFP4Tensor(codes, scales.view(torch.float8_e4m3fn), parts[0].tensor_scale), first_rows


def _longest_row(operand: NVFP4Tensor) -> float:
    squares = (operand.dequantize(rows=rows).square() for rows in row_slices(*operand.shape))
    longest = max(float(piece.sum(dim=1).max().sqrt()) for piece in squares)
    return longest / float(operand.tensor_scale)


def _error_bound(
    expected: torch.Tensor, a: torch.Tensor, b: torch.Tensor, dtype: torch.dtype = torch.float16
) -> torch.Tensor:
    """The worst case of Hopper's accumulation, the coarsest of our GPUs', then C's rounding.

    An MMA aligns 16 products and the accumulator to 25 bits and truncates their sum to FP32,
    which loses under 6 FP32 ulps of Σ|a·b|. Applying the tensor scales loses under 4 more.
    """
    ulps = 6 * a.shape[1] // BLOCK + 4
    accumulation = ulps * 2.0**-23 * (a.abs() @ b.abs().T)
    return accumulation + torch.finfo(dtype).eps / 2 * (expected.abs() + accumulation) + 2.0**-25


def _check_against_unquantized(c: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> None:
    """Catch a broken quantiser, whose output the kernel and the reference would agree on."""
    typical = math.sqrt(c.numel() * x.shape[1])
    error = float((c - x @ y.T).norm()) / max(typical, 1.0)
    # Each operand loses 9.5%, so the product loses 13.5%; few outputs scatter more widely.
    if error > 0.135 * (1.5 + 6 / math.sqrt(c.numel())):
        raise VerificationError(
            f"the result is {error:.0%} away from the unquantised product, where NVFP4 costs about "
            "13%. The kernel agrees with the reference, so look at the quantiser"
        )


def _row_pieces(m: int, n: int, k: int, device: torch.device) -> Iterator[torch.Tensor]:
    # An odd stride visits every position within a tile. The last row has the largest addresses.
    stride = m * n * k // _FULL_CHECK_MACS | 1
    rows = torch.arange(m - 1, -1, -stride, device=device).flip(0)
    yield from torch.split(rows, max(1, _PIECE_ELEMENTS // max(n, k)))
