"""Run a few lines of PTX. The names that a body may use are those of `probes.probe.module`."""

import torch

import ladder
from tests.emulator.probes.probe import SHARED_BYTES, module


def run(body, source=None, words=256, block=32, cluster=1, target="sm_90a", **options):
    """Returns `out` as int32, and the counters."""
    source = torch.arange(1024, dtype=torch.int32) if source is None else source
    out = torch.zeros(words, dtype=torch.int32)
    options = {"grid": cluster, "shared_bytes": SHARED_BYTES, **options}
    ptx = module(body, target)
    return out, ladder.emulate(ptx, block=block, cluster=cluster, args=[source, out], **options)
