"""What a user would run instead of our kernels, through torch."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable

import torch

from common.bench.protocol import Arm, Work
from common.nvfp4.cases import Case, VerificationError, row_slices
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.sizes import Shape

Expand = Callable[[NVFP4Tensor, NVFP4Tensor], tuple[torch.Tensor, torch.Tensor]]
"""Both operands in FP16, without their tensor scales."""

CUBLASLT = "cuBLASLt NVFP4"
CUBLAS_FP16 = "cuBLAS FP16"
EXPAND_AND_CUBLAS = "expand + cuBLAS"
EXPAND_ALONE = "expand alone"
COPY = "copy of as many bytes"

_WORKSPACE_BYTES = 64 << 20
"""What the GB300 article gives cuBLASLt. By default, torch gives it 1 MiB."""

_products: weakref.WeakKeyDictionary[NVFP4Tensor, dict[object, torch.Tensor]]
_products = weakref.WeakKeyDictionary()


def shared_product(
    a: NVFP4Tensor, b: NVFP4Tensor, dtype: torch.dtype = torch.float16
) -> torch.Tensor:
    """The C of one copy of the operands, which lives as long as `a` does.

    Every arm writes there, so that none finds its C in the L2 more often than another.
    """
    outputs, shape = _products.setdefault(a, {}), product_shape(a, b)[:2]
    if (shape, dtype) not in outputs:
        outputs[shape, dtype] = torch.empty(shape, dtype=dtype, device=a.device)
    return outputs[shape, dtype]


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
    if a.codes.is_cuda:
        _widen_workspace()
    c = None if a.codes.is_meta else shared_product(a, b)  # `out=` has no form for meta tensors.
    return lambda: torch._scaled_mm(
        codes[0], codes[1].T, scales[0], scales[1], out_dtype=torch.float16, out=c
    )


def _widen_workspace() -> None:
    """Both settings, as torch lends cuBLASLt the workspace of cuBLAS. torch 2.11 has neither."""
    for name in ("cublas_workspace_size", "cublaslt_workspace_size"):
        if size := getattr(torch.backends.cuda, name, None):
            size(max(size(), _WORKSPACE_BYTES))


def blackwell_arms() -> list[Arm]:
    return [Arm(CUBLASLT, "baseline", _bind_cublaslt)]


def hopper_arms(expand: Expand) -> list[Arm]:
    """Both baselines, and the evidence that the expansion runs at memory speed."""

    def cublas(a: NVFP4Tensor, b: NVFP4Tensor) -> Callable[..., torch.Tensor]:
        # As alpha, the tensor scales apply in FP32, before the sum is narrowed.
        c, alpha = shared_product(a, b), (a.tensor_scale * b.tensor_scale).item()
        return lambda x, y: c.addmm_(x, y.T, beta=0, alpha=alpha)

    def already_expanded(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        multiply, expanded = cublas(a, b), expand(a, b)
        return lambda: multiply(*expanded)

    def expand_first(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        multiply = cublas(a, b)
        return lambda: multiply(*expand(a, b))

    def second_expanded(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        return lambda: expand(a, b)[1]

    def for_each_copy(shape: Shape, copies: int) -> int:
        return copies * expanded_bytes(shape)

    def once(shape: Shape, copies: int) -> int:
        return expanded_bytes(shape)

    def twice(shape: Shape, copies: int) -> int:  # A launch's result outlives the next one's start.
        return 2 * expanded_bytes(shape)

    def copied(shape: Shape, copies: int) -> int:
        return copies * expansion_bytes(*shape)

    return [
        Arm(CUBLAS_FP16, "baseline", already_expanded, extra_bytes=for_each_copy),
        Arm(EXPAND_AND_CUBLAS, "baseline", expand_first, extra_bytes=once),
        Arm(EXPAND_ALONE, "memory", second_expanded, _check_expansion, twice),
        Arm(COPY, "memory", _bind_copy, _check_copy, copied),
    ]


def expanded_bytes(shape: Shape) -> int:
    """Of both operands in FP16."""
    m, n, k = shape
    return 2 * (m + n) * k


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
    if not copied.min() == copied.max() == 1:
        raise VerificationError("The copy differs from its source.")


def _check_expansion(case: Case, expanded_b: torch.Tensor) -> None:
    unscaled = NVFP4Tensor(case.b.codes, case.b.scales)
    for rows in row_slices(*unscaled.shape):
        if not torch.equal(expanded_b[rows], unscaled.dequantize(torch.float16, rows)):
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
