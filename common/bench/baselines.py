"""What a user would run instead of our kernels, through torch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import torch

from common.bench.protocol import Arm, Work
from common.nvfp4.cases import Case, VerificationError
from common.nvfp4.tensor import NVFP4Tensor, product_shape

Expand = Callable[[NVFP4Tensor, NVFP4Tensor], tuple[torch.Tensor, torch.Tensor]]
"""Both operands in FP16, without their tensor scales."""

CUBLASLT = "cuBLASLt NVFP4"
CUBLAS_FP16 = "cuBLAS FP16"
EXPAND_AND_CUBLAS = "expand + cuBLAS"
EXPAND_ALONE = "expand alone"
COPY = "copy of as many bytes"


def empty_product(a: NVFP4Tensor, b: NVFP4Tensor) -> torch.Tensor:
    return torch.empty(product_shape(a, b)[:2], dtype=torch.float16, device=a.device)


def check_cublaslt_shape(n: int, k: int) -> None:
    if n % 16 or k % 32:
        raise ValueError(
            f"cuBLASLt's NVFP4 GEMM needs N to be a multiple of 16 and K of 32, not {n} and {k}. "
            "Round the shape up"
        )


def _bind_cublaslt(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
    check_cublaslt_shape(*product_shape(a, b)[1:])
    if not a.codes.is_meta and (a.tensor_scale != 1 or b.tensor_scale != 1):
        raise ValueError("this baseline applies block scales only. Quantise with tensor_scale=1.0")
    codes = [operand.codes.view(torch.float4_e2m1fn_x2) for operand in (a, b)]
    scales = [operand.repacked_scales().flatten().view(torch.float8_e4m3fn) for operand in (a, b)]
    return lambda: torch._scaled_mm(
        codes[0], codes[1].T, scales[0], scales[1], out_dtype=torch.float16
    )


def blackwell_arms() -> list[Arm]:
    return [Arm(CUBLASLT, "baseline", _bind_cublaslt)]


def hopper_arms(expand: Expand) -> list[Arm]:
    """Both baselines, and the evidence that the expansion runs at memory speed."""

    def cublas(a: NVFP4Tensor, b: NVFP4Tensor) -> Callable[..., torch.Tensor]:
        # As alpha, the tensor scales apply in FP32, before the sum is narrowed.
        c, alpha = empty_product(a, b), (a.tensor_scale * b.tensor_scale).item()
        return lambda x, y: c.addmm_(x, y.T, beta=0, alpha=alpha)

    def already_expanded(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        multiply, expanded = cublas(a, b), expand(a, b)
        return lambda: multiply(*expanded)

    def expand_first(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        multiply = cublas(a, b)
        return lambda: multiply(*expand(a, b))

    return [
        Arm(CUBLAS_FP16, "baseline", already_expanded),
        Arm(EXPAND_AND_CUBLAS, "baseline", expand_first),
        Arm(EXPAND_ALONE, "memory", lambda a, b: lambda: expand(a, b)[1], _check_expansion),
        Arm(COPY, "memory", _bind_copy, _check_copy),
    ]


def expansion_bytes(m: int, n: int, k: int) -> int:
    """Read and written: half a byte of code, a sixteenth of a scale, and two of FP16 a value."""
    return (m + n) * k * 41 // 16


def _bind_copy(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
    source = torch.ones(
        expansion_bytes(*product_shape(a, b)) // 4, dtype=torch.float16, device=a.device
    )
    destination = torch.empty_like(source)
    return lambda: destination.copy_(source)


def _check_copy(case: Case, copied: torch.Tensor) -> None:
    if not (copied == 1).all():
        raise VerificationError("The copy differs from its source.")


def _check_expansion(case: Case, expanded_b: torch.Tensor) -> None:
    if not torch.equal(
        expanded_b, NVFP4Tensor(case.b.codes, case.b.scales).dequantize(torch.float16)
    ):
        raise VerificationError("The expanded values differ from the dequantised ones.")


def cublas_version() -> str:
    """Of the library that torch has loaded, which need not be the one that pip lists."""
    major = (torch.version.cuda or "").partition(".")[0]
    for name in (f"libcublasLt.so.{major}", f"cublasLt64_{major}.dll"):
        try:
            version = ctypes.CDLL(name).cublasLtGetVersion()
        except OSError:
            continue
        return f"{version // 10_000}.{version // 100 % 100}.{version % 100}"
    return "unknown"
