"""Benchmark records: versioned JSON files. docs/benchmarking.md describes the format."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import json
import math
import os
import re
import statistics
import textwrap
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from common import files
from common.bench import cublas_releases
from common.bench.protocol import ARTICLE, Kind
from common.paths import DATA
from common.sizes import Shape

FORMAT = "nvfp4-ladder benchmark"
VERSION = 1
SHIPPED = DATA / "measured"

_LARGEST_SIDE = 2**31
_MICROSECONDS = (1e-3, 1e12)
_YEARS = range(2020, 2200)
_DEEPEST_NESTING = 16
_CONTROL_OR_SURROGATE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class RecordError(ValueError):
    """A file is not a record that this release can read."""


@dataclass(frozen=True)
class Result:
    """One arm at one shape."""

    arm: str
    kind: str
    shape: Shape
    microseconds: tuple[float, ...]
    """The time of one launch, in each round."""
    operand_sets: int
    launches: int

    def __post_init__(self) -> None:
        # Some programs write 1024 back as 1024.0.
        whole = (int(s) if isinstance(s, float) and s % 1 == 0 else s for s in self.shape)
        object.__setattr__(self, "shape", tuple(whole))
        object.__setattr__(self, "microseconds", tuple(self.microseconds))
        _check_text("an arm's name", self.arm)
        if self.kind not in get_args(Kind):
            raise ValueError(
                f"the kind of {self.arm} is {self.kind!r}, and not in {get_args(Kind)}"
            )
        sides = [type(side) is int and 0 < side <= _LARGEST_SIDE for side in self.shape]
        if sides != [True] * 3:
            raise ValueError(f"the shape of {self.arm} is not three integers from 1 to 2³¹")
        least, most = _MICROSECONDS
        valid = [_is_number(time) and least <= time <= most for time in self.microseconds]
        if not valid or not all(valid):
            raise ValueError(
                f"the times of {self.arm} are missing, or not all positive numbers of "
                f"microseconds from {least:g} to {most:g}"
            )

    @property
    def median(self) -> float:
        return statistics.median(self.microseconds)

    @property
    def spread(self) -> float:
        """From the fastest round to the slowest, as a share of the median."""
        return (max(self.microseconds) - min(self.microseconds)) / self.median

    def teraflops(self, microseconds: float | None = None) -> float:
        return 2 * math.prod(self.shape) / (microseconds or self.median) / 1e6


@dataclass(frozen=True)
class Dropped:
    """Why a rival has no result at a shape."""

    arm: str
    shape: Shape
    cause: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        _check_text("a dropped arm's name", self.arm)
        _check_text(f"the cause for dropping {self.arm}", self.cause)

    def __str__(self) -> str:
        return f"{self.arm} was dropped at {'×'.join(map(str, self.shape))}: {self.cause}"


Outcome = Literal["timed", "wrong", "hung", "crashed", "failed", "interrupted", "not run"]
UNFINISHED = ("interrupted", "not run")


@dataclass(frozen=True)
class Row:
    """What became of one step of a report, in the process that it had to itself."""

    step: str
    outcome: Outcome = "not run"
    cause: str = ""
    verified: bool = False
    """It passed `verify` on the GPU, whatever happened afterwards."""
    warnings: tuple[str, ...] = ()
    baselines: tuple[Result, ...] = ()
    """As timed in that process. The record's own results pool them over all the rows."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "warnings", tuple(self.warnings))
        _check_text("a step's name", self.step)
        if self.outcome not in get_args(Outcome):
            raise ValueError(f"the outcome of {self.step} is not in {get_args(Outcome)}")


@dataclass
class Record:
    """One run on one GPU. Only figures within a record are comparable."""

    created: str
    gpu: dict[str, Any]
    versions: dict[str, str]
    protocol: dict[str, Any]
    data: dict[str, Any]
    results: list[Result] = field(default_factory=list)

    @property
    def shapes(self) -> list[Shape]:
        return list(dict.fromkeys(result.shape for result in self.results))

    @property
    def rows(self) -> dict[str, Row]:
        """A report's steps. A plain benchmark, which is one process, has none."""
        return {
            row["step"]: Row(**row | {"baselines": tuple(Result(**b) for b in row["baselines"])})
            for row in self.protocol.get("rows", ())
        }

    @property
    def dropped(self) -> list[Dropped]:
        return [Dropped(**entry) for entry in self.protocol.get("dropped", ())]

    def drop(self, dropped: Dropped) -> None:
        if dropped not in self.dropped:
            entry = {**vars(dropped), "shape": list(dropped.shape)}
            self.protocol.setdefault("dropped", []).append(entry)

    def add_row(self, row: Row, results: Iterable[Result] = ()) -> None:
        """Add or replace a report's row. `results` are all that its process timed."""
        for result in results:
            if self.has(result.arm, result.shape):
                earlier = self.result(result.arm, result.shape)
                self.results.remove(earlier)
                pooled = earlier.microseconds + result.microseconds
                result = dataclasses.replace(earlier, microseconds=pooled)
            self.results.append(result)
        rows = (self.rows | {row.step: row}).values()
        self.protocol["rows"] = json.loads(json.dumps([*map(dataclasses.asdict, rows)]))

    def has(self, arm: str, shape: Shape) -> bool:
        return any((result.arm, result.shape) == (arm, shape) for result in self.results)

    def arms(self, *kinds: str) -> list[str]:
        return list(dict.fromkeys(result.arm for result in self.results if result.kind in kinds))

    def result(self, arm: str, shape: Shape) -> Result:
        for result in self.results:
            if (result.arm, result.shape) == (arm, shape):
                return result
        raise LookupError(f"the record has no {arm} at {shape}. Its shapes are {self.shapes}")

    def speedup(self, arm: str, baseline: str, shape: Shape) -> float:
        """In a report, it is over the baseline as timed in the step's own process."""
        beside = self.rows.get(arm, Row(arm)).baselines
        own = (result for result in beside if (result.arm, result.shape) == (baseline, shape))
        return next(own, self.result(baseline, shape)).median / self.result(arm, shape).median

    @property
    def rival(self) -> str | None:
        """The baseline that ratios are to, or None if every baseline was dropped."""
        baselines = self.arms("baseline")
        if (meant := self.protocol.get("rival")) in baselines:
            return str(meant)
        return baselines[-1] if baselines else None

    def ratio(self, arm: str, shape: Shape) -> float | None:
        """The speedup over the rival, if the two were timed beside each other."""
        beside = self.rows[arm].baselines if arm in self.rows else self.results
        if not any((result.arm, result.shape) == (self.rival, shape) for result in beside):
            return None
        return self.speedup(arm, str(self.rival), shape) if self.has(arm, shape) else None

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before trusting the ratios, a line for each."""
        lines = cublas_releases.advice(self.versions["cublas"], self.gpu["target"])
        for arm, cause in {dropped.arm: dropped.cause for dropped in self.dropped}.items():
            lines.append(textwrap.shorten(f"{arm} was dropped: {cause}", 135))
        if self.gpu.get("l2_fell_back"):
            lines.append("The probe found no split of the L2, so tiles went in row-major order")
        return lines

    @property
    def provenance(self) -> str:
        rounds, name = self.protocol["rounds"], self.protocol.get("name")
        method = f"the median of {rounds:g} rounds" if rounds > 1 else "one round"
        if any(known.name == name for known in ARTICLE):
            clock = self.protocol.get("locked_mhz")
            method += f" of the {name} protocol" + (f" at {clock} MHz" if clock else "")
        return (
            f"Measured on {self.gpu['name']} with cuBLAS {self.versions['cublas']}, "
            f"{self.created[:10]}: {method}"
        )

    @property
    def file_name(self) -> str:
        gpu = re.sub(r"[^a-z0-9]+", "-", self.gpu["name"].lower().removeprefix("nvidia "))
        return f"{gpu}-{re.sub(r'[^0-9T]', '', self.created[:19])}.json"

    def save(self, folder: Path, holds: str | None = None) -> Path:
        """Saving again replaces the file, in one step, so an interruption loses nothing.

        The file is named after the GPU and the time, or after the GPU's model and what it `holds`.
        """
        model = self.file_name.partition("-")[0]
        path = folder / (f"{model}-{holds}.json" if holds else self.file_name)
        content = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        text = json.dumps(content, indent=1)
        text = re.sub(r"\[[-+.,\de\s]*\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
        files.write_text(path, text + "\n")
        return path


def load(path: Path | str) -> Record:
    try:
        content = json.loads(Path(path).read_bytes())  # From bytes, it detects BOMs and UTF-16.
        if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
            raise ValueError(f'its "format" is not "{FORMAT}"')
        _check_nesting(content)
        if (version := content.pop("version")) != VERSION:
            newer = isinstance(version, int | float) and version > VERSION
            advice = ". Upgrade nvfp4-ladder to read it" if newer else f", and not {VERSION}"
            raise ValueError(f"its format version is {version!r}{advice}")
        content["results"] = [Result(**result) for result in content["results"]]
        record = Record(**content)
        _check_header(record)
        _check_complete(record)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RecordError(f"{path} is cut short or is not valid JSON: {error}") from None
    except KeyError as error:
        raise RecordError(f"{path} is not a benchmark record: it has no {error}") from None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise RecordError(f"{path} is not a readable benchmark record: {error}") from None
    return record


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _check_text(name: str, text: object) -> None:
    if not isinstance(text, str) or _CONTROL_OR_SURROGATE.search(text):
        raise ValueError(f"{name} is {text!r}, and not one line of text")


def _check_nesting(value: object, depth: int = 0) -> None:
    if depth > _DEEPEST_NESTING:
        raise ValueError(f"it is nested more than {_DEEPEST_NESTING} levels deep")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, depth + 1)


def _check_header(record: Record) -> None:
    texts = {"created": record.created, **{f"gpu.{k}": record.gpu[k] for k in ("name", "target")}}
    texts["versions.cublas"] = record.versions["cublas"]
    for name, text in texts.items():
        _check_text(f"its {name}", text)
    if not _is_number(rounds := record.protocol["rounds"]) or not 1 <= rounds < math.inf:
        raise ValueError(f"its protocol.rounds is {rounds!r}, and not a number from 1 up")
    try:
        created = datetime.datetime.fromisoformat(record.created)
    except ValueError:
        created = datetime.datetime.min
    if created.year not in _YEARS:
        raise ValueError(f"its date, {record.created}, is not a possible one in ISO 8601's form")
    if created.tzinfo:  # PowerShell writes a date back in local time, and records sort by the text.
        created = created.astimezone(datetime.UTC)
    record.created = created.isoformat()


def _check_complete(record: Record) -> None:
    excused = {(dropped.arm, dropped.shape) for dropped in record.dropped}
    if record.rows and not record.results:  # Every step of a report may have failed.
        return
    if not record.results or not (record.arms("baseline") or excused):
        raise ValueError("it has no baseline")
    # A report's processes may have had room for different shapes.
    steps = [] if record.rows else record.arms("step")
    needed = set(itertools.product([*steps, *record.arms("baseline", "memory")], record.shapes))
    found = [(result.arm, result.shape) for result in record.results]
    if len(set(found)) < len(found) or not needed <= {*found, *excused}:
        raise ValueError("it does not have one result for each arm and shape")
    for step, row in record.rows.items():
        shapes = [shape for arm, shape in found if arm == step]
        own = {(result.arm, result.shape) for result in row.baselines}
        expected = set(itertools.product(record.arms("baseline"), shapes))
        if not expected - excused <= own <= set(found):
            raise ValueError(f"the row of {step} does not have its own baselines")


def results_folder() -> Path:
    """Where the user's own records and plots go."""
    if chosen := os.environ.get("LADDER_RESULTS"):
        return Path(chosen).expanduser()
    # A notebook runs in its own folder, and commands run in the one above notebooks/.
    for folder in (Path.cwd(), Path.cwd().parent):
        if folder.name == "notebooks" and not Path("results").is_dir():
            return folder.parent / "results"
    return Path("results")


def load_all(folder: Path) -> list[Record]:
    """A folder's records, the oldest first. One that cannot be read is named and skipped."""
    records = []
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            records.append(load(path))
        except RecordError as error:
            warnings.warn(f"{error}. It is skipped", stacklevel=2)
    return sorted(records, key=lambda record: record.created)
