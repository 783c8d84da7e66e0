"""The cache of plans. A plan is encoded once, and then repeated on tensors of the same layout.

Planning and encoding take a fifth of a millisecond of Python. Two calls of one shape differ only
in their addresses, so a replay patches those and launches.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from common.nvfp4 import scale_layout
from common.nvfp4.tensor import NVFP4Tensor, Repack, RepackBoth
from common.runtime import gpu, torch_private
from common.runtime.launch import Plan
from common.sizes import round_up

_SCRATCH_ALIGNMENT = 512
_MOST_PLANS = 4096
_address = torch.Tensor.data_ptr


class Operand(NVFP4Tensor):
    """An NVFP4 input of a plan that will be kept. It notes the layouts that the plan asks for."""

    def __init__(self, tensor: NVFP4Tensor) -> None:
        self._tensor = tensor
        self.asked: dict[Repack, torch.Tensor] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tensor, name)

    def _lend(self, part: torch.Tensor) -> torch.Tensor:
        return part  # A plan only reads.

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        if repack not in self.asked:
            self.asked[repack] = self._tensor.repacked_scales(repack)
        return self.asked[repack]

    def repacked(self, repack: RepackBoth) -> torch.Tensor:
        return self._tensor.repacked(repack)


class _UndeclaredTensorError(Exception):
    """Planning made a tensor, such as an aligned copy, so the launches alone do not repeat it."""


class _AliasError(Exception):
    """An address lies in two of the plan's tensors, which a later call may pass apart."""


class Replay:
    """A plan's encoded launches. It holds no device memory, and allocates scratch for each call."""

    def __init__(self, plan: Plan, stream: int) -> None:
        output = plan.output
        assert output is not None
        self.shape, self.dtype = output.shape, output.dtype
        # With strides given and no keyword to parse, this takes half the time of `torch.empty`.
        nothing = torch.empty(0, dtype=self.dtype, device=plan.device)
        strides = torch.empty(self.shape, device="meta").stride()
        self._allocate = functools.partial(nothing.new_empty_strided, tuple(self.shape), strides)
        self._operands = [
            (index, [*each.asked])
            for index, each in enumerate(plan.inputs)
            if isinstance(each, Operand)
        ]
        """Which inputs are in NVFP4, and the layouts of their scales that the plan reads."""
        self._device, self._stream, self._lock = plan.device.index, stream, threading.Lock()
        self.has_constants = bool(plan.constants)

        sizes = (round_up(tensor.nbytes, _SCRATCH_ALIGNMENT) for tensor in plan.scratch)
        *self._offsets, self._scratch_bytes = itertools.accumulate(sizes, initial=0)
        tensors = [output, *self._parts(plan.inputs), *plan.scratch]
        self._addresses = [tensor.data_ptr() for tensor in tensors]
        self._calls = [gpu.encode(launch, gpu.gpu_at(self._device)) for launch in plan.launches]

        self._uses: list[list[tuple[gpu.Call, int, int]]] = [[] for _ in tensors]
        """For each tensor, the calls and arguments that point into it, and how far in."""
        spans, constants = [*map(_span, tensors)], {each.data_ptr() for each in plan.constants}
        for call in self._calls:
            for place, address in call.addresses.items():
                owners = [index for index, span in enumerate(spans) if address in span]
                if len(owners) > 1:
                    raise _AliasError
                if owners:
                    self._uses[owners[0]].append((call, place, address - spans[owners[0]].start))
                elif address not in constants:
                    raise _UndeclaredTensorError

    def __call__(self, inputs: Sequence[Any], out: torch.Tensor | None = None) -> torch.Tensor:
        """Launch on these inputs, which are in the order of the plan's, and return the output."""
        if torch_private.current_device() != self._device:
            with torch.cuda.device(self._device):
                return self(inputs, out)
        if out is None:
            out = self._allocate()
        tensors = self._parts(inputs) if self._operands else inputs
        addresses = [out.data_ptr(), *map(_address, tensors)]
        gpu.enter_context(self._device)
        if not self._scratch_bytes:
            self._launch(addresses)
            return out
        scratch = torch_private.allocate(self._scratch_bytes, self._stream)
        try:
            self._launch(addresses + [scratch + offset for offset in self._offsets])
        finally:
            # Only later work on the same stream can be given this memory.
            torch.cuda.caching_allocator_delete(scratch)  # type: ignore[no-untyped-call]
        return out

    def _parts(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Each NVFP4 input gives way to its codes, and its scales join the end."""
        tensors = [*inputs]
        for index, layouts in self._operands:
            operand = inputs[index]
            tensors[index], _, tensor_scale = operand.memory()
            tensors.append(tensor_scale)
            for repack in layouts:
                tensors.append(operand.repacked_scales(repack))
        return tensors

    def _launch(self, addresses: list[int]) -> None:
        with self._lock:  # Threads share the encoded arguments until the driver has copied them.
            if addresses != self._addresses:
                self._move(addresses)
            for call in self._calls:
                call.start(self._stream)

    def _move(self, addresses: list[int]) -> None:
        held = self._addresses
        for index, address in enumerate(addresses):
            if address != held[index]:
                held[index] = 0  # So that an interruption cannot leave a tensor half moved.
                for call, place, offset in self._uses[index]:
                    call.move(place, address + offset)
                held[index] = address


kept: dict[Hashable, Replay | None] = {}
"""None marks a kind of call that must be planned afresh each time."""


def find(key: Hashable, device: int) -> Replay | None:
    """The plan that was kept under `key`, for the current stream of that GPU. The CPU is −1."""
    if device < 0:
        return None
    replay = kept.get((key, device, torch_private.raw_stream(device)))
    if replay and replay.has_constants and torch.cuda.is_current_stream_capturing():
        return None  # A graph may be replayed on any stream, so it needs constants of its own.
    return replay


def keep(key: Hashable, plan: Plan) -> None:
    """Remember a plan that has run. `key` holds all that it depends on, but for addresses."""
    if plan.device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return
    stream = torch_private.raw_stream(plan.device.index)
    if (key := (key, plan.device.index, stream)) in kept:
        return
    if len(kept) >= _MOST_PLANS:
        kept.clear()
    try:
        kept[key] = Replay(plan, stream)
    except _UndeclaredTensorError:
        kept[key] = None
    except _AliasError:
        pass  # A later call of this kind may yet give a plan.


def layout(tensor: torch.Tensor) -> tuple[torch.Size, tuple[int, ...], int, int]:
    """What a plan may depend on in a tensor that it reads as it lies."""
    return tensor.shape, tensor.stride(), tensor.data_ptr() % 16, tensor.get_device()


def _span(tensor: torch.Tensor) -> range:
    """The addresses from a tensor's first byte to its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize)
