"""A kernel's layout of a tensor's bytes, kept only while nobody else can have written them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence

import torch

from common.nvfp4.validation import readable
from common.pools import outside_graph_pools

_REPEATS_BEFORE_WARNING = 8
with torch.inference_mode(False):
    _UNCOUNTED = torch.empty(0, device="cpu")
"""It stands for an inference tensor, which has no version."""


class Derived:
    """`make()`, kept at one address so that captured CUDA graphs see its updates.

    Torch does not count every write: not those through `.data` or NumPy, nor those to an inference
    tensor. But each needs a tensor over the same storage. So the buffer is trusted from a moment
    when no such tensor exists until the owner next hands one out, and is otherwise made each time.

    Args:
        sources: the owner's own tensors over the one or two parts that `make` reads.
        check: raises if their values are not valid. It may wait for the GPU.
    """

    def __init__(
        self,
        sources: Sequence[torch.Tensor],
        make: Callable[[], torch.Tensor],
        check: Callable[[], None],
    ) -> None:
        self._sources, self._make, self._check = sources, make, check
        ends = sources[0], sources[-1]  # Those in between are views of the first.
        self._first, self._last = (_UNCOUNTED if end.is_inference() else end for end in ends)
        self._buffer: torch.Tensor | None = None
        self._version = -1
        self._trusted = self._lent_in_capture = self._edited_by_graph = False
        self._repeats = 0

    def get(self) -> torch.Tensor:
        unchanged = self._version == self._first._version + self._last._version
        if self._trusted and unchanged:
            return self._buffer  # type: ignore[return-value]
        source = self._sources[0]
        if not readable(source):  # Captured work has not run yet, so it settles nothing.
            return self._make() if self._buffer is None else self._update()

        # Each replay of a graph repeats an edit that was captured in it.
        self._edited_by_graph |= self._lent_in_capture and not unchanged
        self._lent_in_capture = False
        waits = self._buffer is None or not unchanged or source.is_cpu or self._is_private()
        if waits:
            self._check()
        buffer = self._update()
        self._settle()
        if waits and source.is_cuda:
            # The caller does not know of this buffer, so cannot order other streams after it.
            torch.cuda.current_stream(source.device).synchronize()
        elif source.is_cuda and buffer is not source:
            self._count_repeat()
        return buffer

    def refresh(self) -> None:
        """Bring the buffer up to date in stream order, if it has been made."""
        if self._buffer is not None:
            self._update()
            if readable(self._buffer):
                self._settle()

    def lend(self, part: torch.Tensor) -> None:
        """Note that the owner is handing out a tensor over the memory of `part`."""
        if any(part is source for source in self._sources):
            self._trusted = False
            self._lent_in_capture |= not readable(part)

    def _update(self) -> torch.Tensor:
        with torch.inference_mode(False):  # The buffer must stay writable outside that mode.
            fresh = self._make()
            if fresh.data_ptr() == self._sources[0].data_ptr():  # The layout is the source's own.
                self._buffer = fresh
                return fresh
            if self._buffer is None:
                self._buffer = _lasting_like(fresh)
            return self._buffer.copy_(fresh)

    def _settle(self) -> None:
        self._version = self._first._version + self._last._version
        self._trusted = self._is_private()

    def _is_private(self) -> bool:
        """Whether the owner's tensors are the only way to write this memory."""
        storages = [source.untyped_storage() for source in self._sources]
        addresses = [storage._cdata for storage in storages]
        return not self._edited_by_graph and all(
            # Memory that torch cannot resize is another library's. The 1 is `storage` itself.
            storage.resizable() and torch._C._storage_Use_Count(at) <= addresses.count(at) + 1
            for storage, at in zip(storages, addresses, strict=True)
        )

    def _count_repeat(self) -> None:
        self._repeats += 1
        if self._repeats == _REPEATS_BEFORE_WARNING:
            warnings.warn(
                "another tensor shares the codes or scales of this NVFP4Tensor and may write them, "
                "so every call rearranges them again, which is slow. Delete that tensor, or "
                "multiply by a clone() of this one",
                stacklevel=2,
            )


def _lasting_like(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_cuda:
        return torch.empty_like(tensor)
    stream = torch.cuda.current_stream(tensor.device)

    def allocate() -> torch.Tensor:
        with torch.cuda.stream(stream):
            return torch.empty_like(tensor)

    return outside_graph_pools(allocate)
