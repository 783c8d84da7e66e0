"""Run the block now, or as a torch operator. A kind of call is planned once, and then replayed."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from common.emulator import Counters
from common.runtime import replay
from common.runtime.launch import Plan
from common.runtime.targets import SM90, Target
from ladder.experts.weights import Call, Projection, Weights
from ladder.layer import checks, eager
from ladder.running import execution
from ladder.running.program import TooLargeError

if TYPE_CHECKING:
    from ladder.experts.methods import Method

_FAST = execution.Options(races=False)


def experts(call: Call, block: Weights, portable: bool = False) -> torch.Tensor:
    """The block's result, by the method that suits the call. The operands have been checked."""
    call = Call(eager.dense(call.x), call.index.contiguous(), call.weights.contiguous())
    block = block._replace(gate_up=_dense(block.gate_up), down=_dense(block.down))
    (x, index, weights), inputs = call, _inputs(call, block)
    shapes = (x.shape, index.shape, block.down.panels.shape, block.intermediate, block.activation)
    biases = (block.gate_up.bias is None, block.down.bias is None)
    key = ("experts", shapes, x.dtype, index.dtype, weights.dtype, biases, portable)
    if kept := replay.find(key, x.get_device()):
        return kept(inputs)

    target = target_of(x.device)
    if not index.numel():
        return torch.zeros_like(x)
    from ladder.experts import choice  # It imports steps, which `import ladder` must not need.

    if x.is_cpu:
        _check_emulation_size(call, block)
    method = choice.best_method(index.numel(), len(block.down.panels), portable or target != SM90)
    y, plan, _ = run(method, call, block, _FAST)
    replay.keep(key, plan)
    return y


def run(
    method: Method,
    call: Call,
    block: Weights,
    options: execution.Options | None = None,
    target: Target | None = None,
) -> tuple[torch.Tensor, Plan, Counters | None]:
    """The result by this method, its plan, and any emulated counters.

    The emulator runs the builds for `target`, which is a Hopper by default.
    """
    y, target = torch.empty_like(call.x), target or target_of(call.x.device)
    if y.is_cpu:
        y.fill_(torch.nan)  # Memory that has just been freed could hold the right values.
    launches = method.launches(call, block, y, sized(target, y.device, options))
    macs = 3 * call.index.numel() * block.intermediate * y.shape[1]
    plan = Plan("ladder.nn.Experts", target, y.device, launches, _inputs(call, block), y, macs)
    return y, plan, execution.run(plan, options)


def target_of(device: torch.device) -> Target:
    gpu = checks.gpu_for(device, None)
    return (gpu and gpu.architecture) or SM90


def sized(target: Target, device: torch.device, options: execution.Options | None = None) -> Target:
    """The target, with the number of SMs that the launches are to fill."""
    whole = (checks.gpu_for(device, None) or target).sm_count
    return replace(target, sm_count=(options and options.sm_count) or whole)


def _dense(projection: Projection) -> Projection:
    panels, scales, bias = projection
    bias = None if bias is None else bias.contiguous()
    return Projection(eager.dense(panels), scales.contiguous(), bias)


def _check_emulation_size(call: Call, block: Weights) -> None:
    """The block costs the emulator about as much as one layer with a row for each assignment."""
    from ladder.layer import portable_tilings

    assignments, like = call.index.numel(), portable_tilings.candidates()[0]
    rows = max(assignments, like.tiling.tile_m * min(assignments, len(block.down.panels)))
    try:
        like.check_emulation_size((rows, 3 * block.intermediate, call.x.shape[1]), _FAST)
    except TooLargeError as error:
        raise TooLargeError(str(error).replace(like.name, "these experts")) from None


def _inputs(call: Call, block: Weights) -> list[torch.Tensor]:
    return [each for each in (*call, *block.gate_up, *block.down) if each is not None]
