"""The tensors in which a `Linear` holds its weights, and the way between their three forms.

A layer's buffers are its `state_dict`, so whatever writes either writes what the kernel reads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import torch

from common.checkpoints import convert
from common.nvfp4 import panels, scale_layout, validation
from common.nvfp4.elements import BLOCK, E4M3_NAN
from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import describe

Form = tuple[str, ...]
Tensors = Mapping[str, torch.Tensor]

PANELS: Form = ("weight_panels", "weight_exponents", "weight_shape")
"""What the kernels for 16-bit and FP8 activations read. Panels are padded, so N and K are kept."""
SWIZZLED: Form = ("weight_codes", "weight_atoms")
"""What the steps read, for NVFP4 activations."""
STANDARD: Form = ("weight", "weight_scale")
"""ModelOpt's names and layout, which format 1 of the `state_dict` has."""
FORMS = (PANELS, SWIZZLED, STANDARD)
TENSOR_SCALE = "weight_scale_2"


def shapes(n: int, k: int) -> dict[str, tuple[int, ...]]:
    return {
        "weight_panels": panels.panels_shape(n, k),
        "weight_exponents": (n,),
        "weight_shape": (2,),
        "weight_codes": (n, k // 2),
        "weight_atoms": scale_layout.swizzled_shape(n, k // BLOCK),
        "weight": (n, k // 2),
        "weight_scale": (n, k // BLOCK),
    }


def zeros(form: Form, n: int, k: int, device: torch.device | str | None) -> dict[str, torch.Tensor]:
    made = {
        name: torch.zeros(shapes(n, k)[name], dtype=torch.uint8, device=device) for name in form
    }
    if form is PANELS:
        made["weight_shape"] = torch.tensor([n, k], device=device)
    return made


def lay_out(form: Form, codes: torch.Tensor, scales: torch.Tensor) -> dict[str, torch.Tensor]:
    """New tensors of that form, from row-major codes and block scales."""
    if form is PANELS:
        shape = torch.tensor([len(codes), 2 * codes.shape[1]], device=codes.device)
        parts = [panels.pack_panels(codes, scales), panels.row_exponents(scales), shape]
    else:
        parts = [part.clone(memory_format=torch.contiguous_format) for part in (codes, scales)]
        if form is SWIZZLED:
            parts[1] = scale_layout.swizzle(scales)
    return dict(zip(form, parts, strict=True))


def row_major(tensors: Tensors, n: int, k: int) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """The codes and the block scales, as far as these tensors of any form hold them."""
    if "weight_panels" in tensors:
        return panels.unpack_panels(tensors["weight_panels"], n, k)
    scales = tensors.get("weight_scale")
    if "weight_atoms" in tensors:
        scales = scale_layout.unswizzle(tensors["weight_atoms"], n, k // BLOCK)
    codes = tensors.get("weight_codes", tensors.get("weight"))
    return codes, None if scales is None else scales.view(torch.float8_e4m3fn)


def converted(given: Tensors, held: Tensors, form: Form, n: int, k: int) -> dict[str, torch.Tensor]:
    """`held`, which is in `form`, with whichever part is given in another form put into it."""
    codes, scales = row_major(given, n, k)
    if codes is None and scales is None:
        return {}
    if codes is None or scales is None:  # The other part is in another shard.
        device = next(iter(given.values())).device
        if held[form[0]].is_meta:
            held = zeros(form, n, k, device)
        old_codes, old_scales = row_major(held, n, k)
        codes, scales = (
            old_codes if codes is None else codes,
            old_scales if scales is None else scales,
        )
    assert codes is not None and scales is not None
    device = codes.device if held[form[0]].is_meta else held[form[0]].device
    return lay_out(form, codes.to(device), scales.to(device))


def keeping_types(
    fn: Callable[[torch.Tensor], torch.Tensor], buffers: Iterable[torch.Tensor]
) -> Callable[[torch.Tensor], torch.Tensor]:
    """The `fn` of a module's `_apply`, made to move these buffers and never to convert them."""
    kept = [*buffers]

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        if not any(tensor is buffer for buffer in kept):
            return fn(tensor)
        bits = tensor.view(torch.int32) if tensor.dtype is torch.float32 else tensor
        trial = fn(bits.new_empty(0))
        if trial.dtype != bits.dtype:  # `.type()` converts even integers.
            return tensor.to(trial.device)
        return fn(tensor) if bits is tensor else fn(bits).view(tensor.dtype)

    return convert


def check(given: Tensors, held: Tensors, n: int, k: int) -> None:
    """Raise unless these tensors, of any form, may be loaded over those of an [n, k] layer."""
    for name, tensor in given.items():
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} is {describe(tensor)}, and not a tensor")
        wanted = {"weight_shape": torch.int64, "weight_scale": torch.float8_e4m3fn}
        if name != TENSOR_SCALE and tensor.dtype != (dtype := wanted.get(name, torch.uint8)):
            raise TypeError(
                f"{name} must be a {dtype} tensor, not {describe(tensor)}. Load weights that are "
                "not quantised before the layers are swapped"
            )
    if (found := _matrix_shape(given)) not in (None, [n, k]):
        raise ValueError(f"its shape is {found}, and the layer's is {[n, k]}")
    for name, shape in shapes(n, k).items():
        if name in given and given[name].shape != shape:
            raise ValueError(f"{name} is {list(given[name].shape)}, and must be {list(shape)}")
    if not any(tensor.is_meta for tensor in given.values()):
        _check_values(given, held, n, k)


def _matrix_shape(given: Tensors) -> list[int] | None:
    if "weight_shape" in given and not given["weight_shape"].is_meta:
        return given["weight_shape"].tolist()
    codes = given.get("weight_codes", given.get("weight"))
    return [len(codes), 2 * codes.shape[1]] if codes is not None and codes.ndim == 2 else None


def _check_values(given: Tensors, held: Tensors, n: int, k: int) -> None:
    scales = given.get("weight_scale", given.get("weight_atoms"))
    if "weight_panels" in given:
        scales = given["weight_panels"][..., panels.CODE_BYTES :]
    largest = None if scales is None or not scales.numel() else scales.view(torch.uint8).max()
    scale = validation.checked_tensor_scale(given.get(TENSOR_SCALE, 1.0))
    if scale and (largest is None or 0 < largest < E4M3_NAN):
        return
    # Something may be wrong, so take the time to say what.
    codes, scales = row_major(given, n, k)
    if scales is not None:
        validation.check_block_scales(scales)
    if codes is None and not scale:
        codes = row_major(held, n, k)[0]
    if codes is not None:
        blocks = codes.new_ones((n, k // BLOCK)) if scales is None else scales.to(codes.device)
        weights = NVFP4Tensor(codes, blocks.view(torch.float8_e4m3fn), scale)
        convert.check_not_erased(weights, TENSOR_SCALE)
