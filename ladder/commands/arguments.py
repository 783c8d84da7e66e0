"""The arguments that several commands take."""

from __future__ import annotations

import argparse
import re
import tempfile
from pathlib import Path

from common.bench import records
from common.sizes import Shape
from ladder import catalog
from ladder.step import Step


def add_steps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("steps", nargs="*", help="such as 4, 04 or step04; default: all")


def add_shapes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape", type=parse_shape, action="append", help="8192, 8k, MxNxK or M,N,K; may repeat"
    )


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=records.results_folder(),
        help="the folder (default: %(default)s)",
    )


def parse_shape(text: str) -> Shape:
    sides = [
        re.fullmatch(r"([0-9]+)(k?)", side.strip()) for side in re.split("[x×,]", text.lower())
    ]
    sizes = [int(side[1]) * (1024 if side[2] else 1) for side in sides if side]
    if len(sizes) != len(sides) or len(sizes) not in (1, 3):
        raise argparse.ArgumentTypeError(f"{text!r} is no shape. Write 8192, 8k or MxNxK")
    m, n, k = (sizes * 3)[:3]
    return m, n, k


def chosen_steps(args: argparse.Namespace) -> list[Step]:
    """The steps that were named, or else all."""
    return list(dict.fromkeys(map(catalog.load, args.steps))) or catalog.steps()


def check_writable(folder: Path, advice: str = "Choose another --out") -> None:
    """Before the work, so that its result is not lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"cannot write to {folder} ({error.strerror}). {advice}") from None
