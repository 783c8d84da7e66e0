"""Run a build on a GPU, through the driver API, on torch's current stream."""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from common.runtime import cache, torch_private
from common.runtime.launch import Argument, Dimensions, Launch, volume
from common.runtime.targets import ARCHITECTURES, Target, UnsupportedGPUError, target_for
from common.runtime.tensor_map import PROMOTIONS, SWIZZLES, TensorMap
from common.sizes import round_up

_MAP_BYTES = 128
_EMPTY = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n\0"
_PORTABLE_CLUSTER = 8
"""A larger cluster must be asked for by name, and not every GPU has room for one."""


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    sm_count: int
    l2_bytes: int
    shared_bytes: int = 0
    """The most shared memory that one CTA may ask for, or 0 if that is not known."""

    @property
    def target(self) -> Target | None:
        """That of its ladder, if it has one."""
        return target_for(self.capability)

    @property
    def architecture(self) -> Target | None:
        """What a kernel is built for to run here, with or without a ladder."""
        return target_for(self.capability, ARCHITECTURES)

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.index)

    def __str__(self) -> str:
        return "{} (compute capability {}.{})".format(self.name, *self.capability)


def current_gpu() -> Gpu | None:
    return gpu_at(torch.cuda.current_device()) if torch.cuda.is_available() else None


@functools.cache
def gpu_at(index: int) -> Gpu:
    found: Any = torch.cuda.get_device_properties(index)
    capability = (found.major, found.minor)
    sizes = found.L2_cache_size, found.shared_memory_per_block_optin
    return Gpu(index, found.name, capability, found.multi_processor_count, *sizes)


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


_refused_clusters: set[tuple[Gpu, int]] = set()


class Call:
    """One launch, encoded for the driver. It may be repeated, with its tensors moved."""

    def __init__(
        self,
        image: bytes,
        entry: str,
        gpu: Gpu,
        *,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Argument],
        cluster: Dimensions = 1,
        shared_bytes: int = 0,
        dependent: bool = False,
        preferred_cluster: int | None = None,
    ) -> None:
        if 0 < gpu.shared_bytes < shared_bytes:
            raise UnsupportedGPUError(
                f"kernel {entry} needs {shared_bytes:,} bytes of shared memory, and {gpu} allows "
                f"{gpu.shared_bytes:,}. Use a smaller tile or fewer stages"
            )
        self._cuda = cuda = driver()
        with torch.cuda.device(gpu.index):
            enter_context(gpu.index)
            self._function = _load(image, entry, shared_bytes, gpu.index)
            encoded = [_encode(arg) for arg in args]

        self._config = config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = _triple(grid)
        config.blockDimX, config.blockDimY, config.blockDimZ = _triple(block)
        config.sharedMemBytes = shared_bytes
        self._gpu, self._cluster, self._dependent = gpu, cluster, dependent
        self._prefer(0 if (gpu, preferred_cluster) in _refused_clusters else preferred_cluster or 0)
        if max(volume(cluster), self._preferred) > _PORTABLE_CLUSTER:
            allowed = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            cuda.cuFuncSetAttribute(self._function, allowed, 1)  # If not, the launch is refused.

        # Each argument gets the size and the alignment of the largest, a tensor map.
        self._values = ctypes.create_string_buffer((len(args) + 1) * _MAP_BYTES)
        first = round_up(ctypes.addressof(self._values), _MAP_BYTES)
        places = [first + index * _MAP_BYTES for index in range(len(args))]
        for place, value in zip(places, encoded, strict=True):
            ctypes.memmove(place, value, len(value))
        self._places = (ctypes.c_void_p * len(args))(*places)
        self._launch = functools.partial(
            cuda.cuLaunchKernelEx, config, self._function, ctypes.addressof(self._places), 0
        )
        self._stream: int | None = None

        self.addresses: dict[int, int] = {}
        """Where each argument that is a tensor, or a map of one, lay when it was encoded."""
        self._maps, self._pointers = {}, {}
        for index, arg in enumerate(args):
            if isinstance(arg, TensorMap):
                self.addresses[index] = arg.tensor.data_ptr()
                self._maps[index] = cuda.CUtensorMap(_ptr=places[index])
            elif isinstance(arg, torch.Tensor):
                self.addresses[index] = arg.data_ptr()
                self._pointers[index] = ctypes.c_uint64.from_address(places[index])

    def move(self, index: int, address: int) -> None:
        """Point an argument at another tensor of the same layout."""
        if index in self._pointers:
            self._pointers[index].value = address
        elif (result := self._cuda.cuTensorMapReplaceAddress(self._maps[index], address))[0]:
            checked(result)

    def start(self, stream: int) -> None:
        if stream != self._stream:
            self._config.hStream = self._stream = stream
        if (result := self._launch())[0]:
            if not (refused := self._preferred):
                checked(result)
            self._prefer(0)
            self.start(stream)  # If the cluster was not the cause, this raises.
            if (self._gpu, refused) not in _refused_clusters:
                _refused_clusters.add((self._gpu, refused))
                warnings.warn(
                    f"{self._gpu} refuses clusters of {refused} CTAs ({result[0].name}), so "
                    f"clusters of {self._cluster} run in their place. The result is the same",
                    stacklevel=2,
                )

    def resident_clusters(self) -> int:
        """How many clusters of the ordinary size the GPU can run at once."""
        count: int = checked(self._cuda.cuOccupancyMaxActiveClusters(self._function, self._config))
        return count

    def _prefer(self, cluster: int) -> None:
        self._preferred = cluster
        if attributes := _attributes(self._cluster, self._dependent, cluster):
            self._config.attrs = attributes
        self._config.numAttrs = len(attributes)


@functools.cache
def clusters_that_fit(gpu: Gpu, cluster: int, shared_bytes: int) -> int:
    """How many clusters the driver runs at once, of CTAs that only their shared memory limits.

    A cluster must sit in one GPC, and GPCs differ in size even between GPUs of one model. An empty
    kernel stands in for the real one, so that nothing is compiled just to be asked about.
    """
    sizes: dict[str, Any] = {"grid": cluster, "cluster": cluster, "shared_bytes": shared_bytes}
    with torch.cuda.device(gpu.index):
        return Call(_EMPTY, "empty", gpu, block=32, args=(), **sizes).resident_clusters()


def encode(launch: Launch, gpu: Gpu) -> Call:
    assert gpu.architecture
    build = cache.build(launch.kernel, gpu.architecture)
    return Call(build.cubin, build.entry, gpu, **launch.settings())


def run(launch: Launch, gpu: Gpu) -> None:
    with torch.cuda.device(gpu.index):
        encode(launch, gpu).start(current_stream(gpu.index))


def execute(image: bytes, entry: str, gpu: Gpu, **settings: Any) -> None:
    """Launch a kernel of a cubin, or of PTX that the driver can compile, as `emulate` would.

    The settings are those of `Call`.
    """
    with torch.cuda.device(gpu.index):
        Call(image, entry, gpu, **settings).start(current_stream(gpu.index))


def current_stream(index: int) -> int:
    """torch's stream on the current device, `index`, with the driver made ready to launch there."""
    enter_context(index)
    return torch_private.raw_stream(index)


def enter_context(index: int) -> None:
    """Make the device's context this thread's. A new thread starts with none."""
    if (result := driver().cuCtxSetCurrent(_context(index)))[0]:
        checked(result)


def _triple(dimensions: Dimensions) -> tuple[int, ...]:
    return (*dimensions, 1, 1)[:3] if isinstance(dimensions, tuple) else (dimensions, 1, 1)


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
def _attributes(cluster: Dimensions, dependent: bool, preferred_cluster: int) -> list[Any]:
    cuda, attributes = driver(), []
    if volume(cluster) > 1:
        shape = cuda.CUlaunchAttribute()
        shape.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = shape.value.clusterDim
        size.x, size.y, size.z = _triple(cluster)
        attributes.append(shape)
    if preferred_cluster:
        wish = cuda.CUlaunchAttribute()
        wish.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION
        size = wish.value.preferredClusterDim
        size.x, size.y, size.z = preferred_cluster, 1, 1
        attributes.append(wish)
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
            address, size, arg.extents, arg.strides, arg.box[::-1], arg.swizzle, arg.promotion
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
    promotion: int = 128,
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
            cuda.CUtensorMapL2promotion(PROMOTIONS.index(promotion)),
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), _MAP_BYTES)
