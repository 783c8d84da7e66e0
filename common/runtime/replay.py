"""A plan's launches, encoded once and then repeated on other tensors of the same layout.

Planning and encoding take a fifth of a millisecond of Python. Two calls of one shape differ only
in their addresses, so a replay patches those and launches.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

import torch

from common.runtime import gpu, torch_private
from common.sizes import round_up

_SCRATCH_ALIGNMENT = 512


class NotReplayableError(Exception):
    """The plan did more than launch kernels on the given tensors and on scratch."""


class Replay:
    """It holds none of the caller's tensors, and allocates its scratch anew for each call.

    Args:
        calls: the plan's launches.
        tensors: those that the caller will replace, each at an address of its own.
        scratch: those that only the plan's kernels write and read.
        constants: those that the plan keeps for good, such as a table of routes.
    """

    def __init__(
        self,
        calls: Sequence[gpu.Call],
        tensors: Sequence[torch.Tensor],
        scratch: Sequence[torch.Tensor],
        constants: Sequence[torch.Tensor] = (),
    ) -> None:
        self._addresses = [tensor.data_ptr() for tensor in (*tensors, *scratch)]
        if len(set(self._addresses)) < len(self._addresses):
            raise NotReplayableError("two tensors share an address")
        self._uses: list[list[tuple[gpu.Call, int]]] = [[] for _ in self._addresses]
        for call in calls:
            for place, address in call.addresses.items():
                if address in self._addresses:
                    self._uses[self._addresses.index(address)].append((call, place))
                elif not any(address == tensor.data_ptr() for tensor in constants):
                    raise NotReplayableError("the plan made a tensor, such as an aligned copy")

        sizes = (round_up(tensor.nbytes, _SCRATCH_ALIGNMENT) for tensor in scratch)
        *self._offsets, self._scratch_bytes = itertools.accumulate(sizes, initial=0)
        self._calls, self._constants = calls, constants
        self._device = tensors[0].device.index
        self._lock = threading.Lock()

    def __call__(self, addresses: list[int]) -> None:
        """Launch on the tensors at these addresses, in the order of the recorded ones."""
        if torch.cuda.current_device() != self._device:
            with torch.cuda.device(self._device):
                return self(addresses)
        stream = gpu.current_stream(self._device)
        if not self._scratch_bytes:
            return self._launch(addresses, stream)
        scratch = torch_private.allocate(self._scratch_bytes, stream)
        try:
            return self._launch(addresses + [scratch + offset for offset in self._offsets], stream)
        finally:
            # Only later work on the same stream can be given this memory.
            torch.cuda.caching_allocator_delete(scratch)  # type: ignore[no-untyped-call]

    def _launch(self, addresses: list[int], stream: int) -> None:
        held = self._addresses
        with self._lock:  # Threads share the encoded arguments until the driver has copied them.
            for index, address in enumerate(addresses):
                if address != held[index]:
                    held[index] = 0  # So that an interruption cannot leave a tensor half moved.
                    for call, place in self._uses[index]:
                        call.move(place, address)
                    held[index] = address
            for call in self._calls:
                call.start(stream)
