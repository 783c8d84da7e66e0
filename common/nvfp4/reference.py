"""The product that every kernel is held against."""

import torch

from common.nvfp4.tensor import NVFP4Tensor, product_shape


def reference(a: NVFP4Tensor, b: NVFP4Tensor) -> torch.Tensor:
    """`a @ b.T` from the dequantised values, in FP64."""
    product_shape(a, b)
    return a.dequantize(torch.float64) @ b.dequantize(torch.float64).T
