"""The emulator's entry point: check a launch's arguments, and run it."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from common.emulator import tensor_maps
from common.emulator.config import Config
from common.emulator.counters import Counters
from common.emulator.cta import Triple
from common.emulator.faults import WAIVABLE, KernelWarning
from common.emulator.layout import size_of
from common.emulator.machine import PROGRESS_EVERY, Machine
from common.emulator.memory import GlobalMemory, Region, region_of
from common.emulator.numerics import with_subnormals
from common.emulator.observer import Names, Observer
from common.emulator.placement import Placement, check_placement
from common.emulator.program import Program, load
from common.emulator.races.launches import Stream
from common.places import Place
from common.progress import progress_bar
from common.runtime.launch import Argument
from common.runtime.tensor_map import TensorMap

Shape = int | Sequence[int]


def emulate(
    ptx: str,
    *,
    grid: Shape,
    block: Shape,
    args: Sequence[Argument | bytes] = (),
    cluster: Shape | None = None,
    shared_bytes: int = 0,
    seed: int = 0,
    kernel: str | None = None,
    tensors: Sequence[torch.Tensor] = (),
    sm_count: int | None = None,
    races: bool = True,
    strict: bool = False,
    trace: bool = False,
    budget: int | None = None,
    progress: Callable[[Counters], object] | None = None,
    names: Names | None = None,
    observer: Observer | None = None,
    waive: str | Collection[str] = (),
    dependent: bool | None = None,
    stream: Stream | None = None,
    preferred_cluster: Shape | None = None,
    placement: Placement = "mixed",
    load_cycles: float | None = None,
) -> Counters:
    """Run a PTX kernel on the CPU, and return what was counted. Results land in the tensors.

    Args:
        args: CPU tensors (passed as pointers), TensorMaps, NumPy scalars, or raw bytes.
        cluster: CTAs in a cluster. The default is the kernel's `.reqnctapercluster`, or 1.
        preferred_cluster: a larger size, which a Blackwell gives to as many CTAs as it can.
        placement: who gets that here: all ("preferred"), none ("fallback"), or a seeded mix.
        shared_bytes: dynamic shared memory.
        seed: varies the order of warps and of completions, and which SMs clusters land on.
        kernel: the `.entry` to run, if the module has several.
        tensors: more memory that the kernel may reach, through addresses inside `args`.
        sm_count: the emulated GPU's SMs. The default is that of the PTX's target.
        races: track what happens before what. Off is faster, and finds fewer faults.
        strict: also refuse what the ISA forbids and shipped kernels rely on. Otherwise that gets
            one `KernelWarning`, and is listed in the result's `tolerated`.
        trace: record when each warp and unit is busy, in the result's `trace`.
        budget: stop after this many warp instructions. By default that is ten million, and a
            kernel is also stopped once it has got nowhere for some seconds.
        progress: called now and then with the counters so far, in place of a progress bar.
        names: what faults should call the arguments, and the parts of shared memory.
        load_cycles: run on a steady clock, on which an asynchronous load takes this long, an
            instruction takes one cycle and nothing is scattered at random.
        observer: sees instructions, phases and waits as they happen.
        waive: a kind of fault, or several, to list in the result's `waived` and go on from.
        dependent: the launch may start while the one before it still runs. By default, a kernel
            that has a `griddepcontrol.wait` is taken to.
        stream: one `Stream` for several launches tells each what the one before it touched.
            Without it, a dependent launch may touch no memory before `griddepcontrol.wait`.

    Raises:
        PtxError: the PTX is malformed, or uses something that is not modelled.
        KernelFault: the kernel did something wrong.
    """
    if not isinstance(ptx, str):
        raise TypeError(f"ptx must be the text of a module, not a {type(ptx).__name__}")
    if strict and not races:
        raise ValueError("strict mode builds on the race checks. Leave races=True")
    if shared_bytes < 0:
        raise ValueError(f"shared_bytes is {shared_bytes}, and must not be negative")
    with _old_objects_frozen():
        program = load(ptx, kernel)
    check_placement(placement)
    if not program.target.has_tmem:
        preferred_cluster = None  # An H100 accepts the wish, and ignores it.
    program = program.observed_by(observer) if observer else program
    names = names or Names()
    if cluster is None:
        cluster = program.entry.attributes.get("reqnctapercluster", 1)
    config = Config(
        grid=_triple("grid", grid),
        block=_triple("block", block),
        cluster=_triple("cluster", cluster),
        preferred_cluster=_triple("preferred_cluster", preferred_cluster)
        if preferred_cluster
        else None,
        placement=placement,
        load_cycles=load_cycles,
        dynamic_shared_bytes=shared_bytes,
        sm_count=program.target.sm_count if sm_count is None else sm_count,
        seed=seed,
        races=races,
        strict=strict,
        trace=trace,
        budget=budget,
        names=names,
        observer=observer,
        waive=_kinds(waive),
        stream=stream or Stream(busy=True),
        dependent=dependent,
    )
    parameters, regions = _bind(program, args, names)
    regions += [
        _region(f"tensor {index}", tensor, may_have_gaps=True)
        for index, tensor in enumerate(tensors)
    ]
    variables = program.layout.module_variables()
    memory = GlobalMemory([*regions, *variables.values()])
    symbols = {name: region.start for name, region in variables.items()}
    bar = progress_bar(desc="Emulating", unit=" instructions", unit_scale=True, delay=5)
    progress = progress or (lambda counters: bar.update(PROGRESS_EVERY))
    # The products are small, and a second BLAS thread would spend its time being woken.
    with bar, _thread_pools().limit(limits=1, user_api="blas"), _old_objects_frozen():
        machine = Machine(program, config, memory, parameters, symbols, progress)
        with with_subnormals():
            counters = machine.run()
    if counters.tolerated:
        warnings.warn(KernelWarning.of(counters.tolerated), stacklevel=_callers_level())
    return counters


def _callers_level() -> int:
    """For a warning from `emulate`: the nearest frame that is outside this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and Place(frame.f_code.co_filename, 0).is_ours:
        frame, level = frame.f_back, level + 1
    return level


@functools.cache
def _thread_pools() -> Any:
    """Importing threadpoolctl sets a variable that the host program's children would inherit."""
    was_set = "KMP_DUPLICATE_LIB_OK" in os.environ
    import threadpoolctl

    if not was_set:
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    return threadpoolctl.ThreadpoolController()


def with_typed_numbers(program: Program, args: Sequence[Any]) -> list[Any]:
    """`args`, with each Python number as the NumPy scalar that its parameter takes."""
    typed = [*args]
    for index, (arg, parameter) in enumerate(zip(args, program.entry.parameters, strict=False)):
        if not isinstance(arg, int | float) or isinstance(arg, np.generic):
            continue
        size, kind = size_of(parameter), parameter.type[0]
        # Newer compilers declare every scalar as bits, and then the Python type must decide.
        if size in (4, 8) and (kind == "f" or (kind == "b" and isinstance(arg, float))):
            typed[index] = np.dtype(f"f{size}").type(arg)
        elif isinstance(arg, int) and size <= 8 and -(2 ** (8 * size - 1)) <= arg < 256**size:
            typed[index] = np.dtype(f"u{size}").type(arg % 256**size)
        else:
            raise ValueError(f"argument {index} is {arg}, which does not fit its {size} bytes")
    return typed


_frozen_by_others = False


@contextlib.contextmanager
def _old_objects_frozen() -> Iterator[None]:
    """Or each full garbage collection would walk all that torch has imported."""
    global _frozen_by_others
    # Counting walks every frozen object, which takes longer than a small kernel does.
    _frozen_by_others = _frozen_by_others or gc.get_freeze_count() > 0
    if _frozen_by_others:  # They would not want that undone.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _kinds(waive: str | Collection[str]) -> frozenset[str]:
    kinds = frozenset([waive] if isinstance(waive, str) else waive)
    if unknown := kinds - {*WAIVABLE}:
        raise ValueError(f"{min(unknown)!r} cannot be waived. These kinds can: {[*WAIVABLE]}")
    return kinds


def _triple(name: str, shape: Shape) -> Triple:
    try:
        sides = [
            operator.index(side) for side in (shape if isinstance(shape, Sequence) else [shape])
        ]
    except TypeError:
        sides = []
    if not 1 <= len(sides) <= 3 or min(sides) < 1:
        raise ValueError(f"{name} must be one to three positive integers, not {shape!r}")
    x, y, z = [*sides, 1, 1][:3]
    return x, y, z


def _bind(
    program: Program, args: Sequence[Argument | bytes], names: Names
) -> tuple[Region, list[Region]]:
    """The parameter space, and the tensors that the arguments point to."""
    declared = program.entry.parameters
    if len(args) != len(declared):
        raise ValueError(f"the kernel takes {len(declared)} arguments, but got {len(args)}")
    space = Region("the parameters", 0, np.zeros(program.layout.parameter_bytes, np.uint8))
    regions = []
    for index, (arg, parameter) in enumerate(zip(args, declared, strict=True)):
        name = f"`{names.arguments[index]}`" if names.arguments else f"argument {index}"
        if isinstance(arg, TensorMap):
            regions.append(_region(name, arg.tensor, may_have_gaps=True))
            value = tensor_maps.encode(tensor_maps.Tiled.of(arg))
        elif isinstance(arg, torch.Tensor):
            regions.append(_region(name, arg))
            value = arg.data_ptr().to_bytes(8, "little")
        elif isinstance(arg, np.generic | bytes):
            value = arg if isinstance(arg, bytes) else arg.tobytes()
        else:
            raise TypeError(
                f"{name} is a {type(arg).__name__}, whose size the emulator cannot know. Pass a "
                "torch tensor, a TensorMap, bytes, or a NumPy scalar such as np.int32(5)"
            )
        if len(value) != size_of(parameter):
            raise ValueError(
                f"{name} has {len(value)} bytes, but {parameter.name} takes {size_of(parameter)}"
            )
        space.slice(program.layout.offsets[parameter], len(value))[:] = np.frombuffer(
            value, np.uint8
        )
    return space, regions


def _region(name: str, tensor: torch.Tensor, may_have_gaps: bool = False) -> Region:
    if tensor.device.type != "cpu":
        raise ValueError(f"{name} is on {tensor.device}, and the emulator needs it on the CPU")
    if not may_have_gaps and not tensor.is_contiguous():
        raise ValueError(f"{name} has gaps that a pointer could stray into. Call .contiguous()")
    return region_of(name, tensor)
