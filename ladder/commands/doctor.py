"""Say what this machine can run, and how to mend what it cannot."""

from __future__ import annotations

import argparse
import dataclasses
import textwrap

from ladder.commands import checkup
from ladder.commands.output import CANNOT_RUN, SUCCESS, Output

EXAMPLES = """\
  ladder doctor                        exits with 0 if the notebooks can run, GPU or none
  ladder doctor --json                 to send to whoever helps you"""

_MARKS = {"ok": "ok", "limited": "no", "broken": "FIX"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none of its own."""


def run(args: argparse.Namespace, output: Output) -> int:
    findings = []
    for finding in checkup.examine():
        findings.append(finding)
        lines = [f"{_MARKS[finding.state]:<4} {finding.subject:<12} {finding.found}"]
        if finding.remedy:
            lines.append(textwrap.indent(finding.remedy, " " * 18))
        output.result("\n".join(lines), **dataclasses.asdict(finding))
    can = checkup.abilities(findings)
    output.summary("\nOn this machine you can:", can=can)
    for ability, able in can.items():
        output.summary(f"{'yes' if able else 'no':<4} {checkup.ABILITIES[ability]}")
    return CANNOT_RUN if any(finding.state == "broken" for finding in findings) else SUCCESS
