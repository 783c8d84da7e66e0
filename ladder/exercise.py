"""What every exercise's checker shares: it runs the learner's code, and explains a failure."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from common.messages import wrapped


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
            return Verdict(False, f"{type(error).__name__}: {error}")

    return judge
