"""`Linear.weight`: a tensor that answers what it is, and raises if anything reads or writes it."""

from __future__ import annotations

import math
from typing import Any, NoReturn, Self

import torch

DESCRIPTIONS = {"dtype", "device", "shape", "size", "ndim", "dim", "numel", "is_cuda", "is_meta"}
"""What an owner may ask of it."""
_LAYOUT = {"layout", "stride", "storage_offset", "untyped_storage", "_base", "_is_view"}
_FLAGS = {name for name in dir(torch.Tensor) if name.startswith("is_")} - {"is_nonzero"}
_ANSWERED = DESCRIPTIONS | _LAYOUT | _FLAGS | {"grad", "requires_grad"}
"""With what the compiler asks of a tensor that outlives a break in its graph."""


def without_values(shape: tuple[int, int], dtype: torch.dtype, like: torch.Tensor) -> torch.Tensor:
    """On the device of `like`."""
    if torch.compiler.is_dynamo_compiling():  # It cannot make a tensor that has no storage.
        return like.new_full((), math.nan, dtype=dtype).expand(shape).as_subclass(_Traced)
    return (_Exported if torch.compiler.is_compiling() else _Eager)(shape, dtype, like.device)


class _Eager(torch.Tensor):
    _is_hf_initialized = True
    """Or else transformers would fill it at random after loading a model."""

    def __new__(cls, shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> Self:
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)

    @classmethod
    def __torch_dispatch__(cls, func: Any, *rest: Any, **more: Any) -> NoReturn:  # type: ignore[override]
        _refuse(func)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self.dtype} weights of shape {list(self.shape)}, held in NVFP4>"


class _Traced(torch.Tensor):
    """A tracer takes over the dispatcher, so this refuses a call before it gets there."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name not in _ANSWERED:
            _refuse(name)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


class _Exported(_Traced, _Eager):
    """`torch.export` runs the model's own Python, with a tracer's dispatcher."""


def _refuse(use: Any) -> NoReturn:
    raise RuntimeError(
        f"this is the weight of a ladder.nn.Linear, which has no values for {use} to use. Add "
        "that layer's name to `skip` in replace_linears, or call its quantized_weight()"
    )
