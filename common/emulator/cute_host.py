"""Run the host half of a compiled CuTe DSL function against a stand-in for the CUDA runtime.

The DSL compiles host code too: it builds tensor maps, sizes the grid and launches. Linking that
code to Python callbacks yields exactly the launches that a GPU would get. This imports the DSL.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from ctypes import c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from cutlass._mlir.execution_engine import ExecutionEngine

from common.emulator import tensor_maps
from common.emulator.cta import Triple
from common.emulator.layout import size_of
from common.emulator.program import load
from common.runtime.targets import Target
from common.runtime.tensor_map import SWIZZLES

_CLUSTER_DIMENSION, _DEPENDENT = 4, 6
_LAUNCH_ATTRIBUTE = struct.Struct("<I4x3I52x")
_SM_COUNT, _SHARED_LIMIT = 16, 97
# By CUtensorMapDataType. The types left out are converted or padded as they are copied.
_ELEMENT_BITS = {0: 8, 1: 16, 2: 32, 3: 32, 4: 64, 5: 64, 6: 16, 7: 32, 8: 64, 9: 16, 13: 4}
_FAILED = 999


class CapturedLaunch(NamedTuple):
    kernel: str
    grid: Triple
    block: Triple
    cluster: Triple | None
    shared_bytes: int
    args: list[bytes]
    dependent: bool = False


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_size_t),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint32),
    )


def _array(address: int, kind: Any, count: int) -> tuple[int, ...]:
    return tuple((kind * count).from_address(address)) if count else ()


class _Runtime:
    """The CUDA entry points that the DSL's host code calls."""

    def __init__(self, ptx: str, target: Target, sm_count: int) -> None:
        self._ptx, self._target, self._sm_count = ptx, target, sm_count
        self._kernels: list[str] = []
        self.launches: list[CapturedLaunch] = []

    def entry_points(self) -> dict[str, tuple[Callable[..., object], list[Any]]]:
        def answer(kind: Any, value: int) -> tuple[Callable[..., object], list[Any]]:
            return lambda out: setattr(kind.from_address(out), "value", value), [c_void_p]

        accept: tuple[Callable[..., object], list[Any]] = (lambda: None, [])
        return {
            "cudaLibraryLoadData": answer(c_void_p, 1),
            "cudaGetDevice": answer(c_int32, 0),
            "cuKernelGetAttribute": answer(c_int32, 0),  # Static shared memory.
            "cudaFuncSetAttribute": accept,
            "cudaKernelSetAttributeForDevice": accept,
            "cuda_dialect_assert_success": accept,
            "cudaLibraryGetKernel": (self._get_kernel, [c_void_p] * 3),
            "cudaDeviceGetAttribute": (self._get_attribute, [c_void_p, c_int32]),
            "cudaLaunchKernelEx": (self._launch, [c_void_p] * 3),
            "cuTensorMapEncodeTiled": (
                self._encode_tiled,
                [c_void_p, c_int32, c_int32, *[c_void_p] * 5, *[c_int32] * 4],
            ),
        }

    def _get_kernel(self, out: int, library: int, name: int) -> None:
        self._kernels.append(ctypes.string_at(name).decode())
        c_void_p.from_address(out).value = len(self._kernels)  # A handle must not be null.

    def _get_attribute(self, out: int, attribute: int) -> None:
        known = {_SM_COUNT: self._sm_count, _SHARED_LIMIT: self._target.shared_bytes}
        if attribute not in known:
            raise NotImplementedError(f"the emulated GPU has no device attribute {attribute}")
        c_int32.from_address(out).value = known[attribute]

    def _launch(self, config_address: int, handle: int, pointers: int) -> None:
        config, kernel = _LaunchConfig.from_address(config_address), self._kernels[handle - 1]
        raw = ctypes.string_at(config.attributes, _LAUNCH_ATTRIBUTE.size * config.attribute_count)
        attributes = {name: (x, y, z) for name, x, y, z in _LAUNCH_ATTRIBUTE.iter_unpack(raw)}
        sizes = [size_of(parameter) for parameter in load(self._ptx, kernel).entry.parameters]
        self.launches.append(
            CapturedLaunch(
                kernel,
                tuple(config.grid),
                tuple(config.block),
                attributes.get(_CLUSTER_DIMENSION),
                config.shared_bytes,
                list(map(ctypes.string_at, _array(pointers, c_void_p, len(sizes)), sizes)),
                bool(attributes.get(_DEPENDENT, (0,))[0]),
            )
        )

    def _encode_tiled(self, out: int, element: int, rank: int, *fields: int) -> None:
        address, extents, strides, box, steps, interleave, swizzle, _, nan_fill = fields
        dense = set(_array(steps, c_uint32, rank)) == {1}
        if (
            element not in _ELEMENT_BITS
            or swizzle >= len(SWIZZLES)
            or interleave
            or nan_fill
            or not dense
        ):
            raise NotImplementedError("the emulator models only plain tiled tensor maps")
        tiled = tensor_maps.Tiled(
            address or 0,
            _ELEMENT_BITS[element],
            _array(extents, c_uint64, rank),
            _array(strides, c_uint64, rank - 1),
            _array(box, c_uint32, rank),
            SWIZZLES[swizzle],
        )
        ctypes.memmove(out, tensor_maps.encode(tiled), tensor_maps.BYTES)


def capture(compiled: Any, args: list[Any], target: Target, sm_count: int) -> list[CapturedLaunch]:
    runtime = _Runtime(compiled.__ptx__, target, sm_count)
    engine = ExecutionEngine(compiled.ir_module, opt_level=0, shared_libs=[])
    errors: list[BaseException] = []

    def callback(name: str) -> Any:
        function, types = runtime.entry_points().get(name.lstrip("_"), (None, []))

        def call(*values: Any) -> int:
            try:
                if not function:
                    raise NotImplementedError(f"the host code calls {name}, which is not modelled")
                function(*values)
            except BaseException as error:  # It cannot pass through the compiled code.
                errors.append(error)
                return _FAILED
            return 0

        return ctypes.CFUNCTYPE(c_int32, *types)(call)

    callbacks = {name: callback(name) for name in _imported_functions(compiled.ir_module)}
    for name, function in callbacks.items():
        engine.raw_register_runtime(name, ctypes.cast(function, c_void_p))

    def invoke(name: str, pointers: list[Any]) -> None:
        # MLIR's packed convention: one array of pointers to the arguments, then to the result.
        status = c_int32(_FAILED)
        packed = (c_void_p * (len(pointers) + 1))(*pointers, ctypes.addressof(status))
        ctypes.CFUNCTYPE(None, c_void_p)(engine.raw_lookup(name))(packed)
        if errors or status.value:
            raise errors[0] if errors else RuntimeError(f"the host code failed with {status.value}")

    library, device = ctypes.pointer(c_void_p()), c_int32(0)
    invoke("cuda_init", [ctypes.addressof(library)])
    invoke("cuda_load_to_device", [ctypes.addressof(library), ctypes.addressof(device)])
    pointers, _owners = compiled.generate_execution_args(*args)
    invoke(compiled.function_name, pointers)
    return runtime.launches


def _imported_functions(module: Any) -> list[str]:
    functions = (op for op in module.body.operations if op.operation.name == "llvm.func")
    names = (op.attributes["sym_name"].value for op in functions if not len(op.regions[0].blocks))
    return [name for name in names if name.lstrip("_").startswith("cu")]
