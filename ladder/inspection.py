"""`ladder.inspect`: run a kernel in the emulator, and keep one CTA's state to look at."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from common.emulator import KernelFault, emulate, emulate_cute
from common.inspection.causes import likely_causes
from common.inspection.recorder import Recorder
from common.inspection.stop import Stop, Stopped
from ladder.running.execution import INSPECTION

if TYPE_CHECKING:
    from common.inspection.run import Run


def inspect(
    launcher: Callable[..., Any],
    /,
    *args: Any,
    stop_at: str | int | None = None,
    hit: int = 1,
    cta: int = 0,
    **keywords: Any,
) -> Run:
    """Call `launcher(*args, **keywords)` on CPU tensors, until a line, a fault or the end.

    Args:
        launcher: a step, a `@ladder.kernel`, a function that calls one, or `ladder.emulate`.
        stop_at: stop just before this line: a piece of its text, "file.py:12", or its number.
        hit: stop when a warp comes to that line for this time, counted from 1.
        cta: the CTA to stop in and to look at.
        keywords: the launcher's own, and the emulator's `seed` and `strict`, which is on here.

    A fault is not raised. It is the result's `fault`, and the state is that of its moment.
    """
    from common.inspection.run import Run  # It draws, and `import ladder` spares matplotlib.

    if not callable(launcher):
        raise TypeError(
            f"ladder.inspect calls a kernel itself, and got {launcher!r}. Write "
            "inspect(kernel, x, y), and not inspect(kernel(x, y))"
        )
    stop = None if stop_at is None else Stop(stop_at, hit)
    recorder = Recorder(cta, stop)
    strict = keywords.get("races", True)
    options: dict[str, Any] = {"observer": recorder, "trace": True, "strict": strict}
    options |= {name: keywords.pop(name) for name in ("seed", "strict") if name in keywords}
    if options["strict"]:
        options["races"] = True
    if launcher in (emulate, emulate_cute):
        keywords |= options

    fault = stopped = None
    token = INSPECTION.set(options)
    try:
        launcher(*args, **keywords)
    except Stopped as signal:
        stopped = signal.party
    except KernelFault as error:
        if not recorder.machine:
            raise  # The launch was refused, so there is nothing to look at.
        fault = error
        fault.hints += [
            hint for hint in likely_causes(recorder.ctas, fault) if hint not in fault.hints
        ]
    finally:
        INSPECTION.reset(token)

    if not recorder.machine:
        raise ValueError(
            "the emulator ran no kernel. Pass a step, a @ladder.kernel or a function that calls "
            "one, with CPU tensors"
        )
    if not (found := next((each for each in recorder.ctas if each.index == cta), None)):
        raise fault or ValueError(
            f"there is no CTA {cta!r} in a grid of {recorder.machine.config.grid}"
        )
    if stop and not stopped and not fault:
        raise stop.missed(cta)
    return Run(found, fault, stopped)
