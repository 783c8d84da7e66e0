"""A sentence that quotes one of our records says what the record says."""

import functools
import re

from common.bench import records
from common.paths import ROOT

EXPAND, FP16 = "expand + cuBLAS", "cuBLAS FP16"
SKINNY = (16, 8192, 8192)


@functools.cache
def record(name):
    return records.load(records.SHIPPED / f"h100-{name}.json")


def result(name, arm, shape):
    return record(name).result(arm, (shape,) * 3 if isinstance(shape, int) else shape)


def time(name, arm, shape):
    return result(name, arm, shape).median


def longer(name, arm, other, shape):
    """How much longer `arm` takes than `other`, which is how much faster `other` is."""
    return f"{time(name, arm, shape) / time(name, other, shape) - 1:.0%}"


def gap(side):
    return f"{1 - time('cubes', FP16, side) / time('cubes', EXPAND, side):.0%}"


def quotes():
    gemm = result("cubes", "ladder.gemm", 8192)
    yield "README.md", f"{gemm.teraflops():.0f} TFLOP/s at 8192³"
    yield "README.md", f"{time('cubes', EXPAND, 8192) / gemm.median:.2f}× the speed"
    versions = record("cubes").versions
    torch = versions["torch"].split("+")[0]
    yield "docs/benchmarking.md", f"torch {torch}** and its cuBLAS {versions['cublas']}"

    yield "20", f"from {gap(2048)} of the time at 2048³ to {gap(16384)} at 16384³"
    yield "21", f"the pass takes {time('cubes', 'expand alone', 8192):.0f} µs"
    yield "21", f"as many bytes takes {time('cubes', 'copy of as many bytes', 8192):.0f}."
    yield "21", f"takes {longer('step21-ablation', 'neither', 'step21', 8192)} longer with neither"
    yield "21", f"the cluster costs {longer('step21-ablation', 'step21', 'no multicast', 2048)}"
    yield "22", f"by {longer('cubes', EXPAND, 'step22', 4096)} at 4096³"
    yield "23", f"now {longer('narrow', 'step22 256×128', 'step23 256×128', 4096)} faster"
    yield "24", f"our H100 gains {longer('cubes', 'step23', 'step24', 4096)}"
    yield "25", f"up to {longer('cubes', 'step25', 'step24', 2048)} slower"
    new, old = (time("thin", step, (128, 8192, 8192)) for step in ("step26", "step25"))
    yield "26", f"takes {new:.0f} µs, where step 25 took {old:.0f}"
    yield "27", f"our H100 takes {time('thin', 'step27', SKINNY):.0f} µs"
    yield "27", f"the {time('thin', 'step26', SKINNY):.0f} of step 26"
    alone, both = (
        longer("launches", "not dependent", a, SKINNY) for a in ("no prefetch", "step27")
    )
    yield "27", f"worth {alone} alone, and {both} once"
    yield "guides/l2_sides", f"loses only {longer('tile-orders', 'row-major', 'step23', 8192)}"


def prose(page):
    if page.endswith(".md"):
        return " ".join((ROOT / page).read_text(encoding="utf-8").split())
    [source] = (ROOT / "notebooks/src").glob(f"{page}*.py")
    return " ".join(re.sub(r"(?m)^#", "", source.read_text(encoding="utf-8")).split())


def test_the_prose_agrees_with_the_records():
    assert [(page, words) for page, words in quotes() if words not in prose(page)] == []
