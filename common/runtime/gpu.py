"""Run a build on a GPU, through the driver API, on torch's current stream."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from common.runtime.launch import Argument, Kernel, Launch
from common.runtime.targets import Target, UnsupportedGPUError, target_for
from common.runtime.tensor_map import SWIZZLES, TensorMap
from common.runtime.toolchain import Build


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    sm_count: int
    l2_bytes: int

    @property
    def target(self) -> Target | None:
        return target_for(self.capability)

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.index)

    def __str__(self) -> str:
        return "{} (compute capability {}.{})".format(self.name, *self.capability)


def current_gpu() -> Gpu | None:
    return gpu_at(torch.cuda.current_device()) if torch.cuda.is_available() else None


@functools.cache
def gpu_at(index: int) -> Gpu:
    found = torch.cuda.get_device_properties(index)
    capability = (found.major, found.minor)
    return Gpu(index, found.name, capability, found.multi_processor_count, found.L2_cache_size)


@functools.cache
def driver() -> Any:
    from cuda.bindings import driver

    return driver


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, or its error."""
    status, *values = result
    if status:
        explanation = driver().cuGetErrorString(status)[1].decode()
        raise RuntimeError(f"the CUDA driver reports {status.name}: {explanation}")
    return values[0] if values else None


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the installed driver supports."""
    version = checked(driver().cuDriverGetVersion())
    return version // 1000, version % 1000 // 10


def run(kernel: Kernel, build: Build, launch: Launch, gpu: Gpu) -> None:
    execute(build.cubin, build.entry, gpu, **kernel.bind(launch), dependent=launch.dependent)


def execute(
    image: bytes,
    entry: str,
    gpu: Gpu,
    *,
    grid: int,
    block: int,
    args: Sequence[Argument],
    cluster: int = 1,
    shared_bytes: int = 0,
    dependent: bool = False,
) -> None:
    """Launch a kernel of a cubin, or of PTX that the driver can compile, as `emulate` would."""
    cuda = driver()
    with torch.cuda.device(gpu.index):
        checked(cuda.cuCtxSetCurrent(_context(gpu.index)))  # A new thread starts with none.
        function = _load(image, entry, shared_bytes, gpu.index)

        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = block, 1, 1
        config.sharedMemBytes = shared_bytes
        config.hStream = torch.cuda.current_stream(gpu.index).cuda_stream
        if attributes := _attributes(cluster, dependent):
            config.attrs, config.numAttrs = attributes, len(attributes)

        values = [ctypes.create_string_buffer(_encode(arg)) for arg in args]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        checked(cuda.cuLaunchKernelEx(config, function, ctypes.addressof(pointers), 0))


@functools.cache
def _context(index: int) -> Any:
    """The device's primary context, which is the one that torch uses."""
    cuda = driver()
    checked(cuda.cuInit(0))
    if driver_version() < (13, 0):
        raise UnsupportedGPUError(
            "this driver supports CUDA {}.{}, and the kernels need CUDA 13. Install driver 580 or "
            "later, or pass CPU tensors to use the emulator".format(*driver_version())
        )
    return checked(cuda.cuDevicePrimaryCtxRetain(checked(cuda.cuDeviceGet(index))))


@functools.cache
def _load(image: bytes, entry: str, shared_bytes: int, device_index: int) -> Any:
    """The kernel on one device. It is never unloaded, since a captured graph may refer to it."""
    cuda = driver()
    module = checked(cuda.cuModuleLoadData(image))
    function = checked(cuda.cuModuleGetFunction(module, entry.encode()))
    limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(cuda.cuFuncSetAttribute(function, limit, shared_bytes))
    return function


@functools.cache
def _attributes(cluster: int, dependent: bool) -> list[Any]:
    cuda, attributes = driver(), []
    if cluster > 1:
        shape = cuda.CUlaunchAttribute()
        shape.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape.value.clusterDim.x, shape.value.clusterDim.y, shape.value.clusterDim.z = cluster, 1, 1
        attributes.append(shape)
    if dependent:
        early = cuda.CUlaunchAttribute()
        early.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        attributes.append(early)
    return attributes


def _encode(arg: Argument) -> bytes:
    if isinstance(arg, TensorMap):
        address, size = arg.tensor.data_ptr(), arg.tensor.itemsize
        return encode_tensor_map(
            address, size, arg.extents, arg.strides, arg.box[::-1], arg.swizzle
        )
    if isinstance(arg, torch.Tensor):
        return arg.data_ptr().to_bytes(8, "little")
    return arg.tobytes()


@functools.lru_cache(maxsize=1024)
def encode_tensor_map(
    address: int,
    element_bytes: int,
    extents: tuple[int, ...],
    strides: tuple[int, ...],
    box: tuple[int, ...],
    swizzle: int,
) -> bytes:
    """The driver's 128 bytes. A plain copy only moves bits, so elements are typed by size."""
    cuda = driver()
    encoded = checked(
        cuda.cuTensorMapEncodeTiled(
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * element_bytes}"),
            len(extents),
            address,
            [cuda.cuuint64_t(extent) for extent in extents],
            [cuda.cuuint64_t(stride) for stride in strides or (0,)],
            [cuda.cuuint32_t(side) for side in box],
            [cuda.cuuint32_t(1)] * len(box),
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cuda.CUtensorMapSwizzle(SWIZZLES.index(swizzle)),
            cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), 128)
