"""A buffer that is computed from a tensor once, and again whenever that tensor is edited."""

from collections.abc import Callable

import torch

from common.nvfp4.validation import readable


class Derived:
    """`make(source)`, kept at one address so that captured CUDA graphs see its updates.

    `also` is a second tensor that `make` reads.
    """

    def __init__(
        self,
        source: torch.Tensor,
        make: Callable[[torch.Tensor], torch.Tensor],
        also: torch.Tensor | None = None,
    ) -> None:
        self._source = source
        self._also = also
        self._make = make
        self._buffer: torch.Tensor | None = None
        self._made_from: object = None
        self._edited_by_graph = False
        self._exposures = 0

    def get(self) -> torch.Tensor:
        current = self._source_state() == self._made_from and not self._edited_by_graph
        if self._buffer is not None and current:
            return self._buffer
        if not readable(self._source):
            # Captured work has not run yet, so its result cannot be kept. A replay may also
            # repeat a captured edit, which torch's version counter does not see.
            self._edited_by_graph |= self._buffer is not None
            return self._make(self._source)
        buffer = self._update()
        if self._source.is_cuda:
            # The caller does not know of this buffer, so cannot order other streams after it.
            torch.cuda.current_stream(self._source.device).synchronize()
        return buffer

    def refresh(self) -> None:
        """Bring the buffer up to date in stream order, if it has been made."""
        if self._buffer is not None:
            self._update()

    def expose(self) -> None:
        """The source has been handed out, and may be edited in a way that torch does not count."""
        self._exposures += 1

    def _update(self) -> torch.Tensor:
        with torch.inference_mode(False):  # The buffer must stay writable outside that mode.
            fresh = self._make(self._source)
            if self._buffer is None:
                self._buffer = fresh
            elif self._buffer is not fresh:  # It may be the source, where a copy counts as an edit.
                self._buffer.copy_(fresh)
        self._made_from = self._source_state()
        return self._buffer

    def _source_state(self) -> object:
        also = self._also
        if self._source.is_cpu:
            # The bytes themselves, because an edit through NumPy has no version.
            sources = [self._source] if also is None else [self._source, also]
            return [source.view(torch.uint8).numpy().tobytes() for source in sources]
        other = None if also is None or also.is_inference() else also._version
        return self._source._version, self._exposures, other
