"""Whether two tensors have any byte of memory in common, on whichever device."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace

import numpy as np
import torch


def overlaps(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    """Whether it does with any of `others`. Slices that interleave without touching do not."""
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
