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
_FULL_CHECK_MACS = 2**40
"""Above this many multiply-adds, a sample of the rows is compared."""


class VerificationError(AssertionError):
    """A kernel's result is wrong."""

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

    def check(self, c: torch.Tensor, dtype: torch.dtype = torch.float16) -> float:
        """Raise unless `c` is a right product. Returns the share of the bound that it uses."""
        m, n, k = product_shape(self.a, self.b)
        if c.shape != (m, n) or c.dtype != dtype:
            name = str(dtype).removeprefix("torch.")
            raise VerificationError(f"expected {name} {[m, n]}, got {c.dtype} {list(c.shape)}")
        if c.isnan().any():
            raise VerificationError(self._locate(c.isnan(), "are NaN, or were never written"))
        a, b = self.a.dequantize(), self.b.dequantize(torch.float64)
        used = 0.0
        for rows in _row_pieces(m, n, k, c.device):
            used = max(used, self._check_rows(c[rows], a[rows].double(), b, rows))
            if self.unquantized:
                x, y = self.unquantized
                _check_against_unquantized(c[rows], x[rows], y)
        return used

    def _check_rows(
        self, c: torch.Tensor, a: torch.Tensor, b: torch.Tensor, rows: torch.Tensor
    ) -> float:
        expected = a @ b.T
        if self.exact:
            wrong, used = c != expected.to(c.dtype), 0.0
        else:
            share = (c - expected).abs() / _error_bound(expected, a, b, c.dtype)
            wrong, used = ~(share <= 1), share.max().item()
        if wrong.any():
            row, column = wrong.nonzero()[0].tolist()
            raise VerificationError(
                self._locate(wrong, "are wrong", rows)
                + f" It is {c[row, column].item()}, and should be {expected[row, column].item()}."
            )
        return used

    def _locate(self, wrong: torch.Tensor, problem: str, rows: torch.Tensor | None = None) -> str:
        bad_rows, bad_columns = wrong.any(1).nonzero()[:, 0], wrong.any(0).nonzero()[:, 0]
        first_column = wrong[bad_rows[0]].nonzero()[0, 0]
        if rows is not None:
            bad_rows = rows[bad_rows]
        return (
            f"On {self.name} data, {wrong.sum()} of {wrong.numel()} outputs {problem}, within rows "
            f"{bad_rows[0]}–{bad_rows[-1]} and columns {bad_columns[0]}–{bad_columns[-1]}. "
            f"The first is C[{bad_rows[0]}, {first_column}]."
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
    x, y = (torch.randn(rows, k, generator=generator, device=device) for rows in (m, n))
    a, b = quantizer.quantize(x, tensor_scale), quantizer.quantize(y, tensor_scale)
    return Case("Gaussian", a, b, unquantized=(x, y))


def _longest_row(operand: NVFP4Tensor) -> float:
    return float(operand.dequantize().square().sum(dim=1).max().sqrt() / operand.tensor_scale)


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
    if m == 0 or n == 0:
        return
    # An odd stride visits every position within a tile. The last row has the largest addresses.
    stride = m * n * k // _FULL_CHECK_MACS | 1
    rows = torch.arange(m - 1, -1, -stride, device=device).flip(0)
    yield from torch.split(rows, max(1, _PIECE_ELEMENTS // max(n, k)))
