"""Say why a kernel does not compile, in a few lines that show its author's own."""

from __future__ import annotations

import ast
import inspect
import re
import string
import textwrap
import traceback
from types import FunctionType
from typing import Any

from common.messages import spelling_hint
from common.places import Place, passed_through, readers_functions
from common.runtime.launch import Kernel
from common.runtime.toolchain import BuildError

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_MOST_PLACES = 3
_ADVICE = {
    "PHASE_DYNAMIC_INDEX": (
        "a run-time value is used where Python needs an int. A function with a run-time `range` "
        "needs `@dsl.jit`, and an index into a list must come from `dsl.range_constexpr`"
    ),
    "PHASE_DYNAMIC_TO_STATIC_BOOL": (
        "a run-time value is used where Python needs True or False. A function that branches on "
        "one needs `@dsl.jit`. Elsewhere use `&`, `|` and `dsl.select_`"
    ),
}
"""By the DSL's code for an error, where its own advice names things that our kernels do not use."""


def explained(error: Exception, kernel: Kernel) -> Exception:
    """What to raise in place of `error`. The DSL's own errors become a `BuildError`."""
    if isinstance(error.__context__, NameError) and _is_from_the_dsl(error):
        error = error.__context__
    from_dsl, places = _is_from_the_dsl(error), _places(error)
    own = [place for place in reversed(places) if place.is_readers]
    functions = list(readers_functions((kernel.constants, kernel.body)))

    if not own and "None" in str(error) and (silent := [*filter(_returns_nothing, functions)]):
        return BuildError("\n".join(map(_forgotten_return, silent)))
    if not own and not from_dsl and not functions:
        return error  # No reader's code is in it, and its traceback may be needed.

    # With no line of theirs on the way, they wrote what a step's line calls, or that step itself.
    in_steps = [place for place in places if not place.name.startswith("common/")]
    named = [Place.of(each) for each in functions if f"{each.__name__}(" in str(error)]
    shown = own[:_MOST_PLACES] or [*(named or map(Place.of, functions)), *in_steps[-1:]]
    where = "\n".join([*filter(None, [spelling_hint(error)]), *map(str, shown)])
    if from_dsl:
        return BuildError(f"{_complaint(error)}\n{where}".strip())
    if isinstance(error, KeyError) and _is_from_a_template(error):
        name = error.args[0]
        return BuildError(f"the PTX names ${name}, and `dsl.ptx` was given no `{name}=`\n{where}")
    error.add_note(where)
    return error.with_traceback(None)


def _is_from_the_dsl(error: Exception) -> bool:
    return type(error).__module__.partition(".")[0] == "cutlass"


def _is_from_a_template(error: Exception) -> bool:
    return traceback.extract_tb(error.__traceback__)[-1].filename == string.__file__


def _places(error: Exception) -> list[Place]:
    """An error from before or after tracing has its line only as data."""
    places = passed_through(error)
    if located := re.search(r'error: "(.+?)":(\d+):', getattr(error, "raw_error", "")):
        return [Place(located[1], int(located[2]))]
    file, line = getattr(error, "filename", None), getattr(error, "line", None)
    if file and line and not any(place.is_readers for place in places):
        return [*places, Place(file, line)]
    return places


def _complaint(error: Any) -> str:
    if log := getattr(error, "ptxas_error", ""):
        faults = dict.fromkeys(re.findall(r"line \d+; (?:error|fatal)\s*: (.*)", log))
        return f"ptxas refused an instruction: {'; '.join(faults) or log}"
    if advice := _ADVICE.get(getattr(error, "code", "")):
        return advice
    said = [getattr(error, "message", error), getattr(error, "cause", None)]
    suggestions = getattr(error, "suggestion", None) or []
    said += [suggestions] if isinstance(suggestions, str) else suggestions[:1]
    text = _COLOURS.sub("", "\n".join(map(str, filter(None, said))))
    return re.sub(r"`(cutlass|cute)\.", "`dsl.", text).replace("`@cute.", "`@dsl.")


def _returns_nothing(function: FunctionType) -> bool:
    """Whether it can reach its end without a `return`, and is not declared to."""
    if function.__name__ == "<lambda>" or str(function.__annotations__.get("return", "")) == "None":
        return False
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    last = definition.body[-1]
    return not (isinstance(last, ast.Return) and last.value)


def _forgotten_return(function: FunctionType) -> str:
    takes_cursor = "cursor" in inspect.signature(function).parameters
    mend = "End it with `return cursor`." if takes_cursor else "End it with a `return`."
    problem = f"`{function.__name__}` returns nothing, and its caller needs a result."
    return f"{problem}\n{mend}\n{Place.of(function)}"
