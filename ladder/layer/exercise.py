"""The checkers of the exercises in notebooks/layer."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from common.device import dsl, memory, thread
from common.nvfp4 import elements
from common.nvfp4.cases import exact_case
from common.nvfp4.elements import E2M1_MAGNITUDES, E4M3_NAN, NVFP4_BYTES
from common.nvfp4.tensor import NVFP4Tensor
from common.nvfp4.validation import describe
from common.runtime.launch import Kernel, Launch, Parameter, Plan
from common.runtime.targets import SM89, SM90
from common.sizes import Shape, ceil_div
from ladder.exercise import NotYetError, Verdict, checker, words
from ladder.layer import choice, gemv, portable_tilings, quantizer
from ladder.layer.decoders import Bf16
from ladder.layer.functional import linear
from ladder.layer.packing import SIDE
from ladder.layer.tilings import Tiling
from ladder.running import execution

_WARPS = 4


def every_code_and_scale() -> NVFP4Tensor:
    """Each block holds the 16 codes. Row r's first has the scale byte r, and its second another."""
    codes = elements.pack(torch.arange(16, dtype=torch.uint8).repeat(E4M3_NAN, 2))
    scales = torch.arange(E4M3_NAN, dtype=torch.uint8)
    return NVFP4Tensor(codes, torch.stack([scales, scales.roll(64)], 1).view(torch.float8_e4m3fn))


@checker
def check_decoder(decoder: Bf16) -> str:
    own = inspect.unwrap(type(decoder).scale_pair)
    if own is Bf16.scale_pair or own.__name__ in own.__code__.co_names:
        raise NotYetError("That runs the layer's own `scale_pair`. Write one of your own.")
    tiling, weight = choice.best_tiling((16, 4096, 4096), SM90.sm_count), every_code_and_scale()
    tiling = replace(tiling, roles=replace(tiling.roles, decoder=decoder), split=1)
    y = tiling(torch.eye(32, dtype=torch.bfloat16), weight, races=False)
    differs = y.float() != (expected := weight.dequantize().T)
    if wrong := differs[:16].any(dim=0).nonzero()[:, 0].tolist():
        code = int(differs[:, wrong[-1]].nonzero()[0])
        raise NotYetError(
            f"{len(wrong)} of the {E4M3_NAN} block scales are decoded wrongly. Their bytes lie "
            f"from {wrong[0]} to {wrong[-1]}. Under the last, code {code} gives "
            f"{y[code, wrong[-1]]:g}, and should give {expected[code, wrong[-1]]:g}."
        )
    if differs.any():
        raise NotYetError("Every scale is right in an even block, and not when `odd` is set.")
    return f"All 16 codes are exact under all {E4M3_NAN} block scales."


def check_tiling(tiling: Tiling, shape: Shape) -> Verdict:
    def check(tiling: Tiling) -> str:
        best = choice.best_tiling(shape, SM90.sm_count)
        own, least = (choice.microseconds(each, shape, SM90.sm_count) for each in (tiling, best))
        rows, columns = tiling.tiles(*shape[:2])
        found = f"{rows * columns} tiles, split {tiling.split} ways, take an estimated {own:.1f} µs"
        if own > 1.05 * least:
            raise NotYetError(f"{found}, and {least:.1f} is possible.")
        tiling.verify(tiling.roles.geometry.tokens - 1, 70, 528, races=False)
        return f"{found}, and the kernel is right."

    return checker(check)(tiling)


def _convert_eight_each(convert: Callable[[list[dsl.Float32]], dsl.Int32], args: Any) -> None:
    index = dsl.Int64(thread.index())
    values = quantizer.Source("f32", thread.WARP).load(args.values, index)[:8]
    memory.store_global_if(True, args.words + 4 * index, convert(values), "b32")


@checker
def check_conversion(convert: Callable[[list[dsl.Float32]], dsl.Int32]) -> str:
    values = torch.zeros(thread.WARP, 16)
    values[:, :8] = torch.arange(-128, 128).view(-1, 8) / 16  # From −8 to 8, with every tie.
    words = torch.zeros(thread.WARP, 4, dtype=torch.uint8)
    parameters = dict.fromkeys(("values", "words"), Parameter.POINTER)
    kernel = Kernel("convert", _convert_eight_each, convert, parameters, thread.WARP)
    launch = Launch(kernel, 1, {"values": values, "words": words})
    execution.run(Plan("convert", SM90, values.device, [launch]))

    got, expected = elements.unpack(words), elements.encode_e2m1(values[:, :8])
    if wrong := (got != expected).nonzero().tolist():
        at = tuple(wrong[-1])
        raise NotYetError(
            f"{len(wrong)} of {got.numel()} values get a wrong code. {values[at]:g} gets "
            f"{got[at]}, and should get {expected[at]}. The codes 0 to 7 are {E2M1_MAGNITUDES}."
        )
    return "Every value gets the recipe's code, ties included."


@checker
def check_rounding(rounded: Callable[[torch.Tensor], torch.Tensor]) -> str:
    x = torch.randn(16, 256, generator=torch.Generator().manual_seed(0))
    x[0] *= 100_000
    errors = (rounded(x) - x).norm(dim=1) / x.norm(dim=1)
    found = f"The loud token is off by {errors[0]:.1%}, and the others by {errors[1:].mean():.1%}."
    if not errors.max() < 0.04:
        raise NotYetError(found)
    if errors.min() < 0.01:
        raise NotYetError(f"{found} That is finer than FP8 can be: round the values to E4M3.")
    return found


@checker
def check_no_wait(forward: Callable[[torch.Tensor, NVFP4Tensor], torch.Tensor]) -> str:
    # The peak is 6 × 448 / 64, so the scale is exact whichever type it is divided in.
    x, weight = (torch.arange(96).view(3, 32) % 73 - 30).bfloat16(), exact_case(0, 16, 32).b
    try:
        forward(x.to("meta"), weight.to("meta"))
    except (RuntimeError, TypeError) as error:
        if "meta" not in str(error):
            raise
        raise NotYetError("It reads a tensor's value on the host, which would be a wait.") from None
    for each in (x, -x.flip(0) / 2**20):
        got, fitted = forward(each, weight), linear(each, weight, activations="nvfp4")
        if not isinstance(got, torch.Tensor) or got.shape != fitted.shape:
            raise NotYetError(f"Return the layer's result, and not {describe(got)}.")
        if not got.equal(fitted):
            row, column = (got != fitted).nonzero()[0].tolist()
            raise NotYetError(
                f"It does not wait, but its result is not that of a fitted scale. For values from "
                f"{each.min():g} to {each.max():g}, y[{row}, {column}] is {got[row, column]:g}, "
                f"and should be {fitted[row, column]:g}."
            )
    return "It never reads a value on the host, and its result is right."


def _store_stretches(stretch: Callable[[Any, int, Any], tuple[Any, Any]], args: Any) -> None:
    """Each thread plays one warp, at one length of K."""
    index = thread.index()
    ends = words(stretch(index % _WARPS, _WARPS, 1 + index // _WARPS), 2)
    memory.store_global_if(True, args.ends + 8 * dsl.Int64(index), ends, "v2.b32")


@checker
def check_stretch(stretch: Callable[[Any, int, Any], tuple[Any, Any]]) -> str:
    warps, ends = _WARPS, torch.zeros((24, _WARPS, 2), dtype=torch.int32)
    kernel = Kernel("stretch", _store_stretches, stretch, {"ends": Parameter.POINTER}, 24 * warps)
    execution.run(Plan("stretch", SM90, ends.device, [Launch(kernel, 1, {"ends": ends})]))
    for panels, each_warp in enumerate(ends.tolist(), start=1):
        shares = [range(*each) for each in each_warp]
        found = f"With {panels} panels, the {warps} warps take {[list(each) for each in shares]}."
        if sorted(panel for share in shares for panel in share) != list(range(panels)):
            raise NotYetError(f"{found} Each panel must be taken once.")
        if max(map(len, shares)) > ceil_div(panels, warps):
            raise NotYetError(f"{found} None need take more than {ceil_div(panels, warps)}.")

    def multiply(cta: Any, operands: Any, copies: Any, place: Any) -> Any:
        return gemv.multiply_panels(cta, operands, *stretch(place.team, warps, operands.across), 1)

    tiling = portable_tilings.gemv(warps)
    replace(tiling, roles=replace(tiling.roles, multiply=multiply)).verify(1, 20, 400)
    return "Every panel is taken once, no warp has more than its share, and the kernel is right."


@checker
def check_portable_tiling(tiling: portable_tilings.PortableTiling) -> str:
    """For 16 tokens and 4096 × 4096 weights on an RTX 4090."""
    geometry, (rows, columns) = tiling.roles.geometry, tiling.tiles(16, 4096)
    shared, x_share = geometry.shared.bytes, 2 * 16 / (NVFP4_BYTES * geometry.features)
    flying = geometry.teams * (geometry.stages - 1) * geometry.features * SIDE * NVFP4_BYTES
    needs = {
        f"It decodes every weight {columns} times": columns == 1,
        f"Its {rows * columns} CTAs leave some of {SM89.sm_count} SMs idle": rows >= SM89.sm_count,
        f"It loads {x_share:.1f} bytes of x for each of the weights": x_share < 2,
        f"It needs {shared:,} bytes of shared memory": shared <= 48 << 10,
        f"It keeps only {flying:,.0f} bytes of weights in flight": flying >= 12 << 10,
    }
    if unmet := [finding for finding, met in needs.items() if not met]:
        raise NotYetError(". ".join(unmet) + ".")
    tiling.variant(SM89).verify(on="emulator", races=False)
    return f"It keeps {flying:,.0f} bytes in flight in {shared:,} of shared memory, and is right."
