"""Small device memory that a launch needs besides its operands, safe in streams and in graphs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from common.pools import outside_graph_pools
from common.runtime.gpu import checked, driver

_captured_words: list[torch.Tensor] = []
"""Never freed, since nothing tells us when the last graph that uses one has gone."""


def zeroed_word(device: torch.device) -> torch.Tensor:
    """An int32 that is 0 when a launch starts, provided that every launch leaves it 0.

    Clearing one for each launch would take a launch of its own. So a stream's launches share a
    word, as they run one after another. A graph may be replayed on any stream, and gets its own.
    """
    if device.type != "cuda":
        return _zero(device)
    with torch.cuda.device(device):
        if not torch.cuda.is_current_stream_capturing():
            return _word_of_stream(device, torch.cuda.current_stream().cuda_stream)
    _captured_words.append(word := _zero(device))
    return word


def constant(values: Sequence[Any], device: torch.device) -> torch.Tensor:
    """These values as an int32 tensor that is ready at once, and may be kept for good."""

    def make() -> torch.Tensor:
        with outside_capture(device):
            return torch.tensor(values, dtype=torch.int32, device=device)

    return outside_graph_pools(make) if device.type == "cuda" else make()


@contextlib.contextmanager
def outside_capture(device: torch.device) -> Iterator[None]:
    """Do this work on the GPU at once and wait for it, even in the middle of a graph's capture."""
    if device.type != "cuda":
        yield
        return
    cuda = driver()
    relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = checked(cuda.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        with torch.cuda.stream(stream := _own_stream(device)):
            yield
        stream.synchronize()
    finally:
        checked(cuda.cuThreadExchangeStreamCaptureMode(before))


@functools.cache
def _own_stream(device: torch.device) -> torch.cuda.ExternalStream:
    """Not one of torch's, which come from a small pool and so may be the one being captured."""
    cuda = driver()
    with torch.cuda.device(device):
        checked(cuda.cuCtxSetCurrent(checked(cuda.cuDevicePrimaryCtxRetain(device.index))))
        stream = checked(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
    return torch.cuda.ExternalStream(int(stream), device)  # type: ignore[no-untyped-call]


@functools.cache
def _word_of_stream(device: torch.device, stream: int) -> torch.Tensor:
    return _zero(device)


def _zero(device: torch.device) -> torch.Tensor:
    return constant([0], device)
