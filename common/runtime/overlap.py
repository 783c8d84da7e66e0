"""Whether two tensors have any byte of memory in common, on whichever device."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np
import torch


def overlaps(x: torch.Tensor, y: torch.Tensor) -> bool:
    """Two slices that interleave without touching do not overlap."""
    if x.is_contiguous() and y.is_contiguous():  # The usual case, which must cost the host little.
        start, other = x.data_ptr(), y.data_ptr()
        return max(start, other) < min(start + x.nbytes, other + y.nbytes)
    return bool(x.numel() and y.numel() and np.shares_memory(_addresses(x), _addresses(y)))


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
