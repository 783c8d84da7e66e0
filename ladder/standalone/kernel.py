"""The decorator, and the kernel that it makes: emulated on CPU tensors, launched on CUDA ones."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import operator
import os
import time
import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, overload

from common.emulator import Counters, KernelFault, PtxError, emulate
from common.emulator.observer import Names
from common.inspection.causes import likely_causes
from common.inspection.recorder import Recorder
from common.runtime import cache, gpu
from common.runtime.launch import Kernel, Launch
from common.runtime.targets import SM103, TARGETS, Target, UnsupportedGPUError
from common.runtime.tensor_map import TensorMap
from common.runtime.toolchain import Build, BuildError
from ladder.standalone import signature
from ladder.standalone.body import Body, CtaGroupError, enter, lines_for_the_dsl
from ladder.standalone.shared import Declaration, Layout

INSPECTION: ContextVar[Mapping[str, Any] | None] = ContextVar("inspection", default=None)
"""While `ladder.inspect` calls a launcher, the options that it adds to each emulated launch."""

_ONLY_AN_ADDRESS = (
    "Inside a kernel, a tensor is only its address in bytes. Read and write it with the functions "
    "of common.device.memory, and pass its sizes as arguments."
)
_REHEARSAL_SECONDS = 10
_REHEARSAL_CLUSTERS = 2
"""So few SMs that some CTAs finish, and show their faults, before a large grid's time is up."""


class KernelHint(UserWarning):
    """A kernel did something that is legal, and yet most often a mistake."""


class _TimeIsUp(Exception):
    pass


class StandaloneKernel:
    """`kernel(*arguments, grid=ctas)` runs it. See `ladder.kernel`."""

    def __init__(
        self,
        function: Any,
        threads: int,
        shared: Mapping[str, Declaration] | None,
        cluster: int,
        target: Target,
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError(
                f"@ladder.kernel decorates a function, and got {function!r}. Give its settings by "
                "name, as in @ladder.kernel(threads=128)"
            )
        lines = lines_for_the_dsl(inspect.unwrap(function))
        functools.update_wrapper(self, function)
        self.name, self.target = function.__name__, target
        self._function, self._layout = function, Layout({} if shared is None else shared)
        self._parameters = signature.parameters_of(function, shared is not None)
        if self._layout.bytes > target.shared_bytes:
            raise ValueError(
                f"{self.name} declares {self._layout.bytes:,} bytes of shared memory, and a CTA "
                f"on {target.name} may have {target.shared_bytes:,}"
            )
        kinds = self._parameters.values()
        floats = tuple(kind is float for kind in kinds)
        self._kernel = Kernel(
            self.name if self.name.isascii() else "kernel",
            enter,
            Body(function, None if shared is None else self._layout, cluster, floats, lines),
            # By number, since the reader's names may be keywords of the compiler's.
            {f"p{index}": signature.PASSED_AS[kind] for index, kind in enumerate(kinds)},
            threads=threads,
            shared_bytes=self._layout.bytes,
            cluster=cluster,
        )
        self._builds: dict[Target, Build] = {}
        self._rehearsed: set[tuple[Any, ...]] = set()

    def build(self, target: Target | str | None = None) -> Build:
        """The PTX, cubin and SASS. It is compiled once for each target, when first needed."""
        target = self.target if target is None else _target(target)
        if target not in self._builds:
            try:
                self._builds[target] = cache.build(self._kernel, target)
            except CtaGroupError as error:
                raise BuildError(*error.args) from None
            except (TypeError, AttributeError) as error:
                if "'Int64' object" in str(error):
                    error.add_note(_ONLY_AN_ADDRESS)
                raise
        return self._builds[target]

    @property
    def ptx(self) -> str:
        return self.build().ptx

    @property
    def sass(self) -> str:
        return self.build().sass

    def __call__(self, /, *args: Any, grid: int | None = None, **keywords: Any) -> None:
        """Run `grid` CTAs, or one cluster. The emulator's options do nothing on a GPU."""
        arguments, ctas, options = self._bind(args, grid, keywords)
        device = signature.device_of(self.name, arguments)
        if device.type == "cpu":
            self._emulate(self.build(), arguments, ctas, options)
        elif INSPECTION.get():
            raise ValueError(f"ladder.inspect runs {self.name} in the emulator. Pass CPU tensors")
        else:
            card = gpu.gpu_at(device.index)
            build = self._build_for(card)
            self._rehearse(build, arguments, ctas)
            gpu.run(self._kernel, build, self._launch(arguments, ctas), card)

    def count(self, /, *args: Any, grid: int | None = None, **keywords: Any) -> Counters:
        """The emulator's counters for such a call. It runs on copies of the tensors."""
        arguments, ctas, options = self._bind(args, grid, keywords)
        signature.device_of(self.name, arguments)
        return self._emulate(self.build(), signature.on_cpu(arguments), ctas, options)

    def __repr__(self) -> str:
        kernel = self._kernel
        cluster = f", in clusters of {kernel.cluster}" if kernel.cluster > 1 else ""
        return (
            f"<kernel {self.name}({', '.join(self._parameters)}): {kernel.threads} threads and "
            f"{kernel.shared_bytes:,} bytes of shared memory a CTA{cluster}>"
        )

    def _bind(
        self, args: tuple[Any, ...], grid: int | None, keywords: dict[str, Any]
    ) -> tuple[dict[str, Any], int, dict[str, Any]]:
        options = {name: keywords.pop(name) for name in signature.OPTIONS if name in keywords}
        cluster = self._kernel.cluster
        ctas = cluster if grid is None else _count("grid", grid, 2**31 - 1)
        if ctas % cluster:
            raise ValueError(f"grid counts CTAs, and {ctas} are not whole clusters of {cluster}")
        return signature.bind(self._function, self._parameters, args, keywords), ctas, options

    def _launch(self, arguments: Mapping[str, Any], ctas: int) -> Launch:
        numbered = dict(zip(self._kernel.parameters, arguments.values(), strict=True))
        return Launch(self.name, ctas, numbered)

    def _emulate(
        self, build: Build, arguments: Mapping[str, Any], ctas: int, options: Mapping[str, Any]
    ) -> Counters:
        options = {"observer": Recorder(), **options, **(INSPECTION.get() or {})}
        names = Names([*arguments], self._layout.names)
        launch = self._kernel.bind(self._launch(arguments, ctas))
        try:
            counters = emulate(build.ptx, **launch, names=names, **options)
        except KernelFault as fault:
            fault.hints += likely_causes(options["observer"].ctas, fault)
            raise
        if not INSPECTION.get():
            for hint in counters.hints:
                warnings.warn(hint, KernelHint, stacklevel=3)
        return counters

    def _build_for(self, card: gpu.Gpu) -> Build:
        advice = "The emulator runs it on any CPU: pass CPU tensors"
        if not card.target:
            raise UnsupportedGPUError(f"{self.name} cannot be built for {card}. {advice}")
        try:
            return self.build(card.target)
        except BuildError as error:
            self.build()  # A kernel that is wrong for every GPU should say so instead.
            raise UnsupportedGPUError(
                f"{self.name} builds for {self.target.name}, and not for {card}. {advice}\n{error}"
            ) from None

    def _rehearse(self, build: Build, arguments: Mapping[str, Any], ctas: int) -> None:
        """A GPU would hang on a deadlock, so a first launch is emulated on copies of its tensors.

        Another box changes the bytes that a barrier gets, and so counts as a first launch.
        """
        maps = (value for value in arguments.values() if isinstance(value, TensorMap))
        key = (build, *((each.box, each.swizzle, each.tensor.itemsize) for each in maps))
        if key in self._rehearsed or os.environ.get("LADDER_REHEARSE") == "0":
            return
        deadline = time.monotonic() + _REHEARSAL_SECONDS

        def watch_the_clock(counters: Counters) -> None:
            if time.monotonic() > deadline:
                raise _TimeIsUp

        sm_count = _REHEARSAL_CLUSTERS * self._kernel.cluster
        options = {"sm_count": sm_count, "progress": watch_the_clock}
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # The GPU will run its printfs.
                self._emulate(build, signature.on_cpu(arguments), ctas, options)
        except PtxError as error:
            warnings.warn(f"the emulator cannot check {self.name} first: {error}", stacklevel=3)
        except _TimeIsUp:
            warnings.warn(
                f"the emulator checked only the start of {self.name}, for {_REHEARSAL_SECONDS} "
                "seconds. Call it on small tensors first to have all of it checked",
                stacklevel=3,
            )
        except KernelFault as fault:
            fault.add_note(
                f"{self.name} failed in the emulator, so it was kept off the GPU. "
                "To run it there regardless, set LADDER_REHEARSE=0"
            )
            raise
        self._rehearsed.add(key)


@overload
def kernel(function: Callable[..., None], /) -> StandaloneKernel: ...
@overload
def kernel(
    *,
    threads: int = ...,
    shared: Mapping[str, Declaration] | None = ...,
    cluster: int = ...,
    target: Target | str = ...,
) -> Callable[[Callable[..., None]], StandaloneKernel]: ...
def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    threads: int = 128,
    shared: Mapping[str, Declaration] | None = None,
    cluster: int = 1,
    target: Target | str = SM103,
) -> Any:
    """Make a function a kernel, which CPU tensors emulate and CUDA tensors launch.

    Annotate each parameter as `torch.Tensor` (the body sees its address), `ladder.TensorMap`,
    `int`, `float` or `np.int64`.

    Args:
        threads: in each CTA.
        shared: the parts of shared memory by name, each a size in bytes, a `Buffer` of slots or a
            ring's `Barriers`. The body gets their addresses as its first parameter.
        cluster: the CTAs in a cluster.
        target: the architecture that the emulator runs, such as "sm_90a". A GPU gets its own build.
    """
    decorate = functools.partial(
        StandaloneKernel,
        threads=_count("threads", threads, 1024),
        shared=shared,
        cluster=_count("cluster", cluster, 8),
        target=_target(target),
    )
    return decorate if function is None else decorate(function)


def _count(name: str, value: Any, most: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is one int, and not {value!r}") from None
    if not 1 <= count <= most:
        raise ValueError(f"{name} is {count}, and must be from 1 to {most:,}")
    return count


def _target(target: Target | str) -> Target:
    known = {each.name: each for each in TARGETS}
    if not isinstance(target, Target) and target not in known:
        raise ValueError(f"there is no target {target!r}. Choose from {', '.join(known)}")
    return target if isinstance(target, Target) else known[target]
