"""What every exercise's checker shares: it runs the learner's code, and explains a failure."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ladder
from common.emulator import Counters, KernelFault
from common.emulator.faults import Site
from common.messages import in_brief, wrapped
from common.nvfp4.cases import VerificationError
from common.places import Place, calls_leading_to, passed_through, readers_functions
from common.sizes import Shape
from ladder.step import Step

_CUBE = (8192, 8192, 8192)


class NotYetError(Exception):
    """The learner's code runs, but does not do what was asked."""


@dataclass(frozen=True, repr=False)
class Verdict:
    passed: bool
    explanation: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return wrapped(f"{'✓ Solved' if self.passed else '✗ Not yet'}. {self.explanation}")


def checker(check: Callable[[Any], str]) -> Callable[[Any], Verdict]:
    """`check` returns what it found, or raises with what is wrong."""

    @functools.wraps(check)
    def judge(attempt: Any) -> Verdict:
        try:
            return Verdict(True, check(attempt))
        except NotYetError as error:
            return Verdict(False, str(error))
        except Exception as error:  # A fault, a wrong result, or code that does not compile.
            return Verdict(False, "\n".join([in_brief(error), *_way_in(error, attempt)]))

    return judge


def run(step: Step, m: int, n: int, k: int, **options: Any) -> Counters:
    """`step.count`, which also checks the result and the order. A failure says the shape."""
    step.ptx  # noqa: B018  (If it does not compile, the shape is beside the point.)
    try:
        return step.count(m, n, k, **{"races": True, "strict": True, **options})
    except (KernelFault, VerificationError) as error:
        error.add_note(f"  The product had M = {m}, N = {n} and K = {k}.")
        raise


def with_speed(found: str, before: Step, after: Step, shape: Shape = _CUBE) -> str:
    """What a checker found, and then whether the learner's kernel is faster than `before`."""
    try:
        verdict = ladder.compare(before, after, shape).verdict
    except Exception as error:  # The answer is right even if, say, the GPU has no memory free.
        verdict = f"Its speed could not be judged: {error}"
    return f"{found}\nAgainst {before.name}: {verdict[0].lower()}{verdict[1:]}"


def executed(counters: Counters, *opcodes: str) -> dict[Site, int]:
    """How often warps ran each instruction whose opcode starts so. Dead code is not among them."""
    runs = counters.by_site["instructions"].items()
    return {site: count for site, count in runs if count and site.opcode.startswith(opcodes)}


def words(returned: Any, count: int) -> list[Any]:
    """What the learner's device function returned, which must be `count` 32-bit words."""
    if not isinstance(returned, list | tuple) or len(returned) != count:
        got = len(returned) if isinstance(returned, list | tuple) else type(returned).__name__
        raise NotYetError(f"Return a list of {count} words. Yours returns: {got}.")
    return list(returned)


def line_of(site: Site) -> str:
    """To end a message with: the source of the instruction that it is about."""
    return f"\n    {site.place}: {site.source or site.opcode}"


def _way_in(error: Exception, attempt: Any) -> list[str]:
    """The learner's lines that lead to an error which names none of them."""
    functions = list(readers_functions(attempt))
    sites = error.sites if isinstance(error, KernelFault) else []
    named = [Place(site.file, site.line) for site in sites if site.file]
    if any(place.is_readers for place in (*named, *passed_through(error))):
        return []
    calls = {call for at in named for each in functions for call in calls_leading_to(at, each)}
    if calls:
        return ["  Your code gets there from:", *map(str, sorted(calls))]
    said = in_brief(error)
    if not functions or any(Place.of(each).name_of_file in said for each in functions):
        return []
    wrong = isinstance(error, VerificationError | KernelFault)
    heading = "  The kernel ran with this of yours:" if wrong else "  The checker was trying:"
    return [heading, *(str(Place.of(each)) for each in functions)]
