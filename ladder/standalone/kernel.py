"""The decorator, and the kernel that it makes: emulated on CPU tensors, launched on CUDA ones."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import io
import operator
import time
import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, overload

import torch

from common.emulator import Counters
from common.runtime import bindings, cache, gpu, targets
from common.runtime.launch import Dimensions, Kernel, Launch, Plan, volume
from common.runtime.targets import SM103, Target, UnsupportedGPUError
from common.runtime.tensor_map import TensorMap
from common.runtime.toolchain import Build, BuildError
from ladder.running import execution, verification
from ladder.running.execution import Options
from ladder.standalone import signature
from ladder.standalone.body import Body, CtaGroupError, enter, lines_for_the_dsl, names_in_decorator
from ladder.standalone.shared import Declaration, Layout

PLANNING: ContextVar[Callable[[StandaloneKernel, Launch], None] | None] = ContextVar(
    "planning", default=None
)
"""While `as_step` plans, what is given each launch in place of the executor."""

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


class StandaloneKernel(abc.ABC):
    """`kernel(*arguments, grid=ctas)` runs it: emulated on CPU tensors, launched on CUDA ones."""

    def __init__(self, name: str, compiled: Kernel, target: Target) -> None:
        if compiled.shared_bytes > target.shared_bytes:
            raise ValueError(
                f"{name} declares {compiled.shared_bytes:,} bytes of shared memory, and a CTA on "
                f"{target.name} may have {target.shared_bytes:,}"
            )
        self.name, self.kernel, self.target = name, compiled, target
        self._rehearsed: set[tuple[Any, ...]] = set()

    @abc.abstractmethod
    def arguments(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments by name and in order, checked, and as a launch takes them."""

    def build(self, target: Target | str | None = None) -> Build:
        """The PTX, cubin and SASS. It is compiled once for each target, when first needed."""
        return cache.build(self.kernel, targets.named(target or self.target))

    @property
    def ptx(self) -> str:
        return self.build().ptx

    @property
    def sass(self) -> str:
        return self.build().sass

    def __call__(self, /, *args: Any, grid: Dimensions | None = None, **keywords: Any) -> None:
        """Run `grid` CTAs, or one cluster. The emulator's options do nothing on a GPU."""
        arguments, launch, options = self._bind(args, grid, keywords)
        if note := PLANNING.get():
            return note(self, launch(arguments))
        device = signature.device_of(self.name, arguments)
        if device.type == "cpu":
            self._emulate(launch(arguments), self.target, options)
            return None
        target = self.target_on(gpu.gpu_at(device.index))
        self._rehearse(arguments, launch, target)
        execution.run(Plan(self.name, target, device, [launch(arguments)]))
        return None

    def count(self, /, *args: Any, grid: Dimensions | None = None, **keywords: Any) -> Counters:
        """The emulator's counters for such a call. It runs on copies of the tensors."""
        arguments, launch, options = self._bind(args, grid, keywords)
        signature.device_of(self.name, arguments)
        return self._emulate(launch(signature.on_cpu(arguments)), self.target, options)

    def target_on(self, card: gpu.Gpu) -> Target:
        """The GPU's own target, or an error if the kernel does not build for it."""
        advice = "The emulator runs it on any CPU: pass CPU tensors"
        if not card.target:
            raise UnsupportedGPUError(f"{self.name} cannot be built for {card}. {advice}")
        try:
            self.build(card.target)
        except BuildError as error:
            self.build()  # A kernel that is wrong for every GPU should say so instead.
            raise UnsupportedGPUError(
                f"{self.name} builds for {self.target.name}, and not for {card}. {advice}\n{error}"
            ) from None
        return card.target

    def __repr__(self) -> str:
        kernel, ctas = self.kernel, volume(self.kernel.cluster)
        cluster = f", in clusters of {ctas}" if ctas > 1 else ""
        return (
            f"<kernel {self.name}({', '.join(kernel.argument_names)}): {kernel.threads} "
            f"threads and {kernel.shared_bytes:,} bytes of shared memory a CTA{cluster}>"
        )

    def _bind(
        self, args: tuple[Any, ...], grid: Dimensions | None, keywords: dict[str, Any]
    ) -> tuple[dict[str, Any], Callable[[Mapping[str, Any]], Launch], Options]:
        """The arguments, a function from them or their copies to the launch, and its options."""
        chosen = {name: keywords.pop(name) for name in signature.OPTIONS if name in keywords}
        dependent, cluster = chosen.pop("dependent", False), self.kernel.cluster
        ctas = cluster if grid is None else self._checked_grid(grid)
        if volume(ctas) % volume(cluster):
            raise ValueError(f"grid counts CTAs, and {ctas} are not whole clusters of {cluster}")

        def launch(arguments: Mapping[str, Any]) -> Launch:
            numbered = dict(zip(self.kernel.parameters, arguments.values(), strict=True))
            return Launch(self.kernel, ctas, numbered, dependent)

        return self.arguments(args, keywords), launch, Options(**chosen)

    def _checked_grid(self, grid: Any) -> Dimensions:
        return checked_count("grid", grid, 2**31 - 1)

    def _emulate(self, launch: Launch, target: Target, options: Options) -> Counters:
        self.build(target)
        plan = Plan(self.name, target, torch.device("cpu"), [launch])
        counters = execution.run_in_emulator(plan, options)
        if not execution.INSPECTION.get():
            for hint in counters.hints:
                warnings.warn(hint, KernelHint, stacklevel=3)
        return counters

    def _rehearse(
        self,
        arguments: Mapping[str, Any],
        launch: Callable[[Mapping[str, Any]], Launch],
        target: Target,
    ) -> None:
        """Emulate a first launch on copies of its tensors, since a GPU would hang on a deadlock.

        Another box changes the bytes that a barrier gets, and so counts as a first launch. So does
        code that has been compiled again.
        """
        maps = (value for value in arguments.values() if isinstance(value, TensorMap))
        boxes = ((each.box, each.swizzle, each.tensor.itemsize) for each in maps)
        key = (target, cache.ptx_of(self.kernel, target), *boxes)
        if (
            key in self._rehearsed
            or not verification.wants_rehearsal()
            or execution.INSPECTION.get()
        ):
            return
        deadline = time.monotonic() + _REHEARSAL_SECONDS

        def watch_the_clock(counters: Counters) -> None:
            if time.monotonic() > deadline:
                raise _TimeIsUp

        sm_count = _REHEARSAL_CLUSTERS * volume(self.kernel.cluster)
        options = Options.for_a_check(sm_count=sm_count, progress=watch_the_clock)
        try:
            # The GPU will run its printfs.
            with verification.rehearsal(self.name), contextlib.redirect_stdout(io.StringIO()):
                self._emulate(launch(signature.on_cpu(arguments)), target, options)
        except _TimeIsUp:
            warnings.warn(
                f"the emulator checked only the start of {self.name}, for {_REHEARSAL_SECONDS} "
                "seconds. Call it on small tensors first to have all of it checked",
                stacklevel=3,
            )
        self._rehearsed.add(key)


class PythonKernel(StandaloneKernel):
    """What `@ladder.kernel` makes of a function."""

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
        self._function, layout = function, Layout({} if shared is None else shared)
        self._settings = bindings.of_names(function.__globals__, names_in_decorator(function))
        self._parameters = signature.parameters_of(function, shared is not None)
        name, kinds = function.__name__, self._parameters.values()
        floats = tuple(kind is float for kind in kinds)
        compiled = Kernel(
            name if name.isascii() else "kernel",
            enter,
            Body(function, None if shared is None else layout, cluster, floats, lines),
            # By number, since the reader's names may be keywords of the compiler's.
            {f"p{index}": signature.PASSED_AS[kind] for index, kind in enumerate(kinds)},
            threads=threads,
            shared_bytes=layout.bytes,
            cluster=cluster,
            shared_parts=layout.names,
            argument_names=[*self._parameters],
            wants_hints=True,
        )
        super().__init__(name, compiled, target)

    def arguments(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
        return signature.bind(self._function, self._parameters, args, keywords)

    def build(self, target: Target | str | None = None) -> Build:
        now = bindings.of_names(self._function.__globals__, self._settings)
        if changed := [f"`{name}`" for name in now if now[name] != self._settings[name]]:
            bindings.warn(
                f"{self.name}'s decorator still has the old value of {' and '.join(changed)}. To "
                "use the new one, run the kernel's definition again"
            )
        try:
            return super().build(target)
        except CtaGroupError as error:
            raise BuildError(*error.args) from None
        except (TypeError, AttributeError) as error:
            if "'Int64' object" in str(error):
                error.add_note(_ONLY_AN_ADDRESS)
            raise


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
        target: the architecture that the emulator runs, as "sm_90a" or "H100". A GPU gets its own.
    """
    decorate = functools.partial(
        PythonKernel,
        threads=checked_count("threads", threads, 1024),
        shared=shared,
        cluster=checked_count("cluster", cluster, 8),
        target=targets.named(target),
    )
    return decorate if function is None else decorate(function)


def checked_count(name: str, value: Any, most: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is one int, and not {value!r}") from None
    if not 1 <= count <= most:
        raise ValueError(f"{name} is {count}, and must be from 1 to {most:,}")
    return count
