"""Cluster launch control: a running cluster takes over one that has not started.

The ISA promises neither which cluster that is, nor success while any is left. So under every seed
but 0, clusters are cancelled in a random order, and some requests are refused for no reason.
"""

from __future__ import annotations

import numpy as np

from common.emulator import spaces
from common.emulator.decoder import Op, instruction
from common.emulator.faults import KernelFault
from common.emulator.instructions.tma import deliver, linear_chunks
from common.emulator.lanes import WARP, Lanes
from common.emulator.numerics import PRED, TYPES, U32, Array
from common.emulator.warp import Run, Warp

_LATENCY = 400
_REFUSALS = 0.2
_REFUSED = "has seen a try_cancel fail"
# The response is opaque. Ours is four words: the first CTA's x, y and z, and whether there is one.
_RESPONSE = TYPES["b128"]


@instruction("clusterlaunchcontrol.try_cancel")
def try_cancel(op: Op) -> Run:
    for required in ("async", "mbarrier::complete_tx::bytes", "b128"):
        op.need(required)
    to_all, space = op.take("multicast::cluster::all"), spaces.take_space(op)
    place, barrier_place = (spaces.shared_place(op, where, space) for where in op.operands(2))

    def run(warp: Warp, lanes: Lanes) -> None:
        machine, unruly = warp.machine, warp.machine.config.seed != 0
        if _REFUSED in warp.cta.state:
            raise KernelFault("illegal instruction", f"{warp.cta.name} {_REFUSED}, and asks again")

        def cancel() -> Array:
            refused = unruly and machine.random.random() < _REFUSALS
            index = None if refused else machine.take_unstarted(anywhere=unruly)
            words = (0, 0, 0, 0) if index is None else (*machine.config.cta_position(index, 0), 1)
            return np.array(words, U32)

        for lane in lanes.ids:
            barrier = barrier_place(warp, lane)[1]
            ctas = warp.cta.cluster.ctas if to_all else [warp.cta]
            targets = [(cta, spaces.mbarrier_at(warp, cta, barrier)) for cta in ctas]
            chunks = linear_chunks(place(warp, lane)[1], _RESPONSE.itemsize)
            answered = warp.time + machine.latency(_LATENCY)
            machine.record(warp.cta, "launch control", warp.time, answered, op.site)
            deliver(warp, op.site, answered, targets, chunks, cancel, 1 << lane)

    return run


@instruction("clusterlaunchcontrol.query_cancel")
def query(op: Op) -> Run:
    axes = [f"get_first_ctaid::{axis}" for axis in "xyz"]
    question = op.need("is_canceled", "get_first_ctaid", *axes)
    op.need("b128")
    dtype = op.dtype(("pred" if question == "is_canceled" else "b32",))
    if question == "get_first_ctaid":
        op.need("v4")
        words = [0, 1, 2, 3]
    else:
        words = [3 if dtype == PRED else axes.index(question)]
    destination, source = op.operands(2)
    writers = [op.write(item, dtype) for item in op.items(destination, len(words))]
    read = op.read(source, _RESPONSE)

    def run(warp: Warp, lanes: Lanes) -> None:
        response = read(warp).view(U32).reshape(WARP, 4)
        if dtype == PRED and not response[lanes.first, 3]:
            warp.cta.state[_REFUSED] = True
        for write, word in zip(writers, words, strict=True):
            write(warp, lanes, response[:, word].astype(dtype))

    return run
