"""The `ladder` command. Each of its commands is a module of ladder/commands."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from common.emulator import KernelFault
from common.nvfp4.cases import VerificationError
from ladder.commands.output import CANNOT_RUN, INTERRUPTED, WRONG, Output, explain

_COMMANDS = (
    "doctor",
    "run",
    "list",
    "build",
    "verify",
    "limits",
    "bench",
    "tune",
    "report",
    "plot",
    "export",
)

_JSON_HELP = "print one JSON object, and send the text to stderr"

EXAMPLES = """examples:
  ladder doctor                        what this machine can run, and how to mend the rest
  ladder verify                        every step, on the GPU if it can, else emulated
  ladder verify 00 --shape 512x512x768
  ladder limits 01 --against 00        what limits a step, and whether its change helped
  ladder bench 21 --shape 4k --shape 8k
  ladder report                        verify and time every step on this GPU, and plot them
  ladder verify --help                 each command has options and examples of its own

exit codes:
    0  success
    1  a kernel is wrong, hangs or crashes
    2  the command could not be carried out
  130  interrupted"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ladder",
        description="Build, verify and time NVFP4 matrix multiplications.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true", help=_JSON_HELP)
    subparsers = parser.add_subparsers(required=True, metavar="command", dest="command")
    for name in _COMMANDS:
        module = importlib.import_module(f"ladder.commands.{name}")
        command = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"examples:\n{module.EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help=_JSON_HELP
        )
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal without × or ³ must not cost a result, nor a pipe hold one back.
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    args, output = _parser().parse_args(argv), Output()
    try:
        with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
            status = _run(args, output)
        if args.json:
            output.summary(command=args.command, exit_code=status)
            print(output.as_json())
    except BrokenPipeError:  # As under `| head`. Python would complain again while it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INTERRUPTED
    return status


def _run(args: argparse.Namespace, output: Output) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: output.warning(str(message))
            return int(args.run(args, output))
    except BrokenPipeError:
        raise
    except (VerificationError, ValueError, LookupError, RuntimeError, OSError) as error:
        cause = explain(error)
        status = WRONG if isinstance(error, VerificationError | KernelFault) else CANNOT_RUN
    except Exception as error:  # Left to Python, it would exit with the code for a wrong kernel.
        traceback.print_exc()
        cause, status = f"{type(error).__name__}: {error}", CANNOT_RUN
    except KeyboardInterrupt:
        cause, status = "interrupted", INTERRUPTED
    print(f"ladder: {cause}", file=sys.stderr)
    output.summary(error=cause)
    return status
