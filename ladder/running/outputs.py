"""The rules for a tensor that a caller passes as `out`."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace

import numpy as np
import torch

from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import describe


def check(
    out: torch.Tensor, shape: tuple[int, int], device: torch.device, dtype: torch.dtype
) -> None:
    if not isinstance(out, torch.Tensor) or out.dtype != dtype:
        raise TypeError(f"out must be a {dtype} tensor, not {describe(out)}")
    if out.shape != shape or out.device != device:
        raise ValueError(
            f"out must have shape {list(shape)} and be on {device}, but it has shape "
            f"{list(out.shape)} and is on {out.device}"
        )


def claim(out: torch.Tensor, a: NVFP4Tensor, b: NVFP4Tensor) -> None:
    """Refuse an `out` that is not ours to overwrite, and tell autograd of one that is."""
    if overlaps(out, a.memory() + b.memory()):
        raise ValueError(
            f"out shares memory with {'a' if overlaps(out, a.memory()) else 'b'}, which the kernel "
            "would overwrite while it still reads it. Pass another tensor, or leave out `out`"
        )
    if out.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            "out requires a gradient, and this product has none. Pass a tensor that does not, or "
            "call under torch.no_grad()"
        )
    # A kernel writes through a raw address. A backward pass that saved `out` must now refuse it.
    torch.autograd.graph.increment_version(out)


def is_direct(out: torch.Tensor) -> bool:
    """Whether a kernel can write there itself, given a whole number of OUTPUT_COLUMNS."""
    return out.is_contiguous() and out.data_ptr() % 32 == 0


def overlaps(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    """Whether it shares a byte with any of `others`. Slices that only interleave do not."""
    start, size, dense = tensor.data_ptr(), tensor.nbytes, tensor.is_contiguous()
    for other in others if size else ():
        if dense and other.is_contiguous():  # The usual case, which must cost the host little.
            if -other.nbytes < other.data_ptr() - start < size:
                return True
        elif other.numel() and np.shares_memory(_addresses(tensor), _addresses(other)):
            return True
    return False


def _addresses(tensor: torch.Tensor) -> np.ndarray:
    """An array with the tensor's addresses, for NumPy to reason about. It must never be read."""
    size = tensor.element_size()
    interface = {
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
        "typestr": f"|V{size}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
