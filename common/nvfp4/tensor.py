"""A matrix in NVFP4."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from common.nvfp4 import elements, scale_layout, validation
from common.nvfp4.derived import Derived

Repack = Callable[[torch.Tensor], torch.Tensor]
RepackBoth = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_living: weakref.WeakValueDictionary[int, NVFP4Tensor] = weakref.WeakValueDictionary()
"""By the address of the tensor scale."""


class NVFP4Tensor:
    """A [rows, K] matrix whose values are `e2m1(code) * (block_scale * tensor_scale)`.

    Args:
        codes: uint8 [rows, K/2], the even index in the low nibble.
        scales: float8_e4m3fn [rows, K/16], row-major.
        tensor_scale: one number for the whole matrix.

    The tensor shares memory with `codes` and `scales`, and both may be edited in place. It keeps
    its kernels' layouts between calls only while no other tensor shares that memory.
    """

    _scale_bytes: torch.Tensor | None = None
    _captured = _lent_since_capture = False
    """Whether a compiled function has captured its layouts in a graph, and they may be stale."""

    def __init__(
        self, codes: torch.Tensor, scales: torch.Tensor, tensor_scale: float | torch.Tensor = 1.0
    ) -> None:
        validation.check_layout(codes, scales)
        validation.check_block_scales(scales)
        scale = validation.checked_tensor_scale(tensor_scale)
        with torch.inference_mode(False):
            self._adopt(codes, scales, codes.new_full((), scale, dtype=torch.float32))

    def _adopt(self, codes: torch.Tensor, scales: torch.Tensor, tensor_scale: torch.Tensor) -> None:
        # Tensors of its own over that memory, so that the storage's count shows everyone else's.
        self._codes, self._scales = codes.detach(), scales.detach()
        self._scale_bytes, self._tensor_scale = self._scales.view(torch.uint8), tensor_scale
        self._layouts: dict[Repack | RepackBoth, Derived] = {}
        self._captured = self._lent_since_capture = False
        _living.setdefault(tensor_scale.data_ptr(), self)

    def parts(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For an operator to read: the codes, the scales' bytes and the tensor scale."""
        bool(self._lent_since_capture)  # So that torch.compile guards on it, and captures anew.
        if self._scale_bytes is None:
            return self._codes, self._scales.view(torch.uint8), self._tensor_scale
        return self._codes, self._scale_bytes, self._tensor_scale

    @staticmethod
    def of_parts(
        codes: torch.Tensor, scales: torch.Tensor, tensor_scale: torch.Tensor
    ) -> NVFP4Tensor:
        """The tensor whose `parts` these are, with its layouts, or else a new one over them.

        It does not wait for a GPU, and so checks no values.
        """
        if (found := _living.get(tensor_scale.data_ptr())) is not None and all(
            (own.data_ptr(), own.shape, own.stride()) == (new.data_ptr(), new.shape, new.stride())
            for own, new in zip(found.parts(), (codes, scales, tensor_scale), strict=True)
        ):
            if validation.readable(codes):
                return found
            if not found._lent_since_capture:  # Otherwise each replay must derive them itself.
                found._captured = True
                return found
        validation.check_layout(codes, scales := scales.view(torch.float8_e4m3fn))
        made = object.__new__(NVFP4Tensor)
        with torch.inference_mode(False):
            made._adopt(codes, scales, tensor_scale)
        return made

    @property
    def codes(self) -> torch.Tensor:
        return self._lend(self._codes)

    @codes.setter
    def codes(self, codes: torch.Tensor) -> None:
        self.copy_(NVFP4Tensor(codes, self._scales, self._tensor_scale))

    @property
    def scales(self) -> torch.Tensor:
        return self._lend(self._scales)

    @scales.setter
    def scales(self, scales: torch.Tensor) -> None:
        self.copy_(NVFP4Tensor(self._codes, scales, self._tensor_scale))

    def _lend(self, part: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling():  # Torch counts every edit that a compiled function makes.
            return part
        for layout in self._layouts.values():
            layout.lend(part)
        self._lent_since_capture = self._captured
        return part.detach()

    @property
    def tensor_scale(self) -> torch.Tensor:
        """One FP32 number on the tensor's device, where kernels read it."""
        return self._tensor_scale

    @tensor_scale.setter
    def tensor_scale(self, value: float | torch.Tensor) -> None:
        self._tensor_scale.fill_(validation.checked_tensor_scale(value))

    @property
    def shape(self) -> torch.Size:
        rows, packed = self._codes.shape
        return torch.Size((rows, packed * 2))

    @property
    def device(self) -> torch.device:
        return self._codes.device

    @property
    def nbytes(self) -> int:
        return self._codes.nbytes + self._scales.nbytes + self._tensor_scale.nbytes

    def memory(self) -> list[torch.Tensor]:
        """The three tensors that hold its values. They are for their addresses, not for editing."""
        return [self._codes, self._scales, self._tensor_scale]

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        """The block scales in a kernel's layout, made once and again after each edit."""
        if repack not in self._layouts:
            self._derive(repack, functools.partial(repack, self._scales))
        return self._layouts[repack].get()

    def repacked(self, repack: RepackBoth) -> torch.Tensor:
        """As `repacked_scales`, for a layout that holds the codes too."""
        if repack not in self._layouts:
            self._derive(repack, functools.partial(repack, self._codes, self._scales), self._codes)
        return self._layouts[repack].get()

    def _derive(
        self, repack: Repack | RepackBoth, make: Callable[[], torch.Tensor], *also: torch.Tensor
    ) -> None:
        sources = [each for each in (self._scales, self._scale_bytes, *also) if each is not None]
        check = functools.partial(validation.check_block_scales, self._scales)
        self._layouts[repack] = Derived(sources, make, check)

    def dequantize(
        self, dtype: torch.dtype = torch.float32, rows: slice | torch.Tensor = slice(None)
    ) -> torch.Tensor:
        """The values of some rows or all, which the format defines in FP32, as `dtype`."""
        scales = self._scales.view(torch.uint8)[rows].view(self._scales.dtype)
        blocks = elements.decode_e2m1(elements.unpack(self._codes[rows]))
        blocks = blocks.view(*scales.shape, elements.BLOCK)
        blocks *= (scales.float() * self._tensor_scale)[..., None]
        return blocks.flatten(1).to(dtype)

    def to(self, device: torch.device | str | int) -> NVFP4Tensor:
        if isinstance(device, torch.dtype):
            raise TypeError(f"to() takes a device. For {device} values, call dequantize({device})")
        codes = self._codes.to(device)
        if codes is self._codes:
            return self
        return NVFP4Tensor(codes, self._scales.to(device), self._tensor_scale)

    def clone(self) -> NVFP4Tensor:
        return NVFP4Tensor(self._codes.clone(), self._scales.clone(), self._tensor_scale)

    def copy_(self, other: NVFP4Tensor) -> NVFP4Tensor:
        """Take `other`'s values in place. A captured CUDA graph sees them at its next replay."""
        if not isinstance(other, NVFP4Tensor):
            raise TypeError(
                f"copy_ takes an NVFP4Tensor, not {validation.describe(other)}. "
                "Call ladder.quantize on it first"
            )
        if other.shape != self.shape:
            raise ValueError(
                f"cannot copy shape {list(other.shape)} into shape {list(self.shape)}. "
                "Make a new tensor instead"
            )
        validation.check_block_scales(other._scales)
        self._codes.copy_(other._codes)
        self._scales.copy_(other._scales)
        self._tensor_scale.copy_(other.tensor_scale)
        for layout in self._layouts.values():
            layout.refresh()
        self._lent_since_capture = False
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return NVFP4Tensor, (self.codes, self.scales, self._tensor_scale)

    def __repr__(self) -> str:
        scale = f"{self._tensor_scale.item():.6g}" if validation.readable(self._codes) else "..."
        return f"NVFP4Tensor(shape={list(self.shape)}, tensor_scale={scale}, device={self.device})"


class Swizzled(NVFP4Tensor):
    """A view, for one call, of codes whose block scales exist only in cuBLASLt's layout.

    It keeps nothing, so it cannot be stale. The few kernels that read another layout get a copy.
    """

    def __init__(
        self, codes: torch.Tensor, atoms: torch.Tensor, tensor_scale: torch.Tensor
    ) -> None:
        self._codes, self._atoms, self._tensor_scale, self._layouts = codes, atoms, tensor_scale, {}

    @property
    def _scales(self) -> torch.Tensor:  # type: ignore[override]
        rows, k = self.shape
        scales = scale_layout.unswizzle(self._atoms, rows, k // elements.BLOCK)
        return scales.view(torch.float8_e4m3fn)

    def memory(self) -> list[torch.Tensor]:
        return [self._codes, self._atoms, self._tensor_scale]

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        return self._atoms if repack is scale_layout.swizzle else repack(self._scales)


def product_shape(a: NVFP4Tensor, b: NVFP4Tensor) -> tuple[int, int, int]:
    """M, N and K of `a @ b.T`, or an error that says why there is no such product."""
    for name, operand in (("a", a), ("b", b)):
        if not isinstance(operand, NVFP4Tensor):
            raise TypeError(
                f"{name} must be an NVFP4Tensor, not {validation.describe(operand)}. "
                f"Call ladder.quantize({name}) first"
            )
    if a.device != b.device:
        raise ValueError(f"a is on {a.device} and b on {b.device}. Move one with .to()")
    (m, k), (n, b_k) = a.shape, b.shape
    if k != b_k:
        raise ValueError(
            f"K differs: a is [{m}, {k}] and b is [{n}, {b_k}]. The product is a @ b.T, so "
            "quantise a as [M, K] and b as [N, K]"
        )
    return m, n, k
