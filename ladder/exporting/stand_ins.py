"""What an exported file has in place of the project's runtime. None of it runs here."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from cuda.bindings import driver

from common.bench import sides
from common.device import dsl, mbarrier, memory
from common.device.cta import Cta
from common.device.ring import Cursor, Ring
from common.nvfp4 import quantizer
from common.nvfp4.reference import reference
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import gpu, scratch
from common.runtime.launch import Launch
from common.runtime.operands import Problem
from common.runtime.tensor_map import TensorMap
from ladder.exporting import standalone
from ladder.exporting.standalone import _SHARED_BYTES


def init_barriers(self: Any) -> None:
    for name, plan in self._plan.rings.items():
        init_ring(getattr(self.rings, name), plan.ready_arrivals, plan.free_arrivals)
    mbarrier.fence_inits()


def init_ring(ring: Ring, ready_arrivals: int, free_arrivals: int) -> None:
    for slot in range(ring.slots):
        mbarrier.init(ring.ready(Cursor(slot, 0)), ready_arrivals)
        mbarrier.init(ring.free(Cursor(slot, 0)), free_arrivals)


class Shared(dsl.Fixed):
    """Shared memory. Each part is an address, an array of slots, or a ring of barriers."""

    def __init__(self, layout: Any) -> None:
        self._plan, base = layout.plan, memory.shared_base()
        rings = self._plan.rings_at(base)
        buffers = self._plan.buffers_at(base)
        for name in self._plan.rings:
            setattr(self, name, getattr(rings, name))
        for name in self._plan.buffers:
            slots = getattr(buffers, name)
            setattr(self, name, slots.address if isinstance(layout.parts[name], int) else slots)

    def init_rings(self) -> None:
        for name, plan in self._plan.rings.items():
            init_ring(getattr(self, name), plan.ready_arrivals, plan.free_arrivals)
        mbarrier.fence_inits()


def as_float(bits: dsl.Int32) -> dsl.Float32:
    return dsl.ptx("mov.b32 $out, $bits;", out=dsl.Float32, bits=bits)


def exact_product(a: Any, b: Any) -> Any:
    return a.dequantize(torch.float64) @ b.dequantize(torch.float64).T


def tensor_scales(self: Any) -> dict[str, Any]:
    return {"a_tensor_scale": self.a.tensor_scale, "b_tensor_scale": self.b.tensor_scale}


def zeroed_word(device: torch.device) -> torch.Tensor:
    """An int32 that every launch leaves 0. A stream's launches share one, and a graph's do not."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return torch.zeros(1, dtype=torch.int32, device=device)
    return word_of_stream(device, torch.cuda.current_stream(device).cuda_stream)


@functools.cache
def word_of_stream(device: torch.device, stream: int) -> torch.Tensor:
    return torch.zeros(1, dtype=torch.int32, device=device)


def constant(values: Sequence[Any], device: torch.device) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device=device)


def gpu_at(index: int) -> torch.device:
    return torch.device("cuda", index)


@functools.cache
def clusters_that_fit(device: torch.device, cluster: int, shared_bytes: int) -> int:
    """How many clusters the driver runs at once, of an empty kernel with this shared memory."""

    def answer(status: Any, value: Any = None) -> Any:
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"the driver could not count clusters: {status!r}")
        return value

    empty = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n\0"
    config, size = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    size.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    size.value.clusterDim.x, size.value.clusterDim.y, size.value.clusterDim.z = cluster, 1, 1
    config.gridDimX, config.gridDimY, config.gridDimZ = cluster, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = 32, 1, 1
    config.sharedMemBytes, config.attrs, config.numAttrs = shared_bytes, [size], 1
    most = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    with torch.cuda.device(device):
        answer(*driver.cuCtxSetCurrent(answer(*driver.cuDevicePrimaryCtxRetain(device.index))))
        module = answer(*driver.cuModuleLoadData(empty))
        kernel = answer(*driver.cuModuleGetFunction(module, b"empty"))
        answer(*driver.cuFuncSetAttribute(kernel, most, shared_bytes))
        return int(answer(*driver.cuOccupancyMaxActiveClusters(kernel, config)))


def measure(device: torch.device, segments: int = 16) -> Any:
    """[SM, segment]: the cycles of one atomic. The row of an SM that got no CTA is zeros."""
    sm_count = standalone.sm_count_of(device)
    each: Any = sides.probe_launch(sm_count, segments, device)
    # Each CTA asks for all of an SM's shared memory, so that waiting CTAs fill every SM.
    kernel = each.kernel._replace(shared_bytes=_SHARED_BYTES)
    standalone.run(standalone.Launch(kernel, sm_count, each.args), device)
    cycles = each.args["cycles"].cpu()
    return cycles[: max(sm_count, int(cycles.any(1).nonzero()[-1]) + 1)].numpy()


STAND_INS: dict[Any, Any] = {
    Cta.init_barriers: init_barriers,
    Launch: standalone.Launch,
    NVFP4Tensor: standalone.Operand,
    Problem.tensor_scales: tensor_scales,
    TensorMap: standalone.TensorMap,
    dsl.ptx: standalone.ptx,
    "ladder.layer.functional.quantize": quantizer.quantize,  # By name, as it imports the steps.
    gpu.clusters_that_fit: clusters_that_fit,
    gpu.gpu_at: gpu_at,
    reference: exact_product,
    scratch.constant: constant,
    scratch.outside_capture: contextlib.nullcontext,
    scratch.zeroed_word: zeroed_word,
    sides.measure: measure,
}
