"""The puzzles of notebooks/basics: each solution passes, and each usual mistake is explained.

A wrong answer is the solution with a slip in it: each key of a slip is replaced by its value.
"""
# ruff: noqa: E501  (A wrong answer is one row of a table.)

import runpy

import pytest

import ladder
from common.nvfp4.cases import gaussian_case
from common.paths import ROOT
from ladder import basics

PUZZLES = {path.stem[:2]: path.stem[3:] for path in (ROOT / "notebooks/src/basics").glob("*.py")}

# The puzzle, the mistake, its slip, the cause that must be named, and a piece of the line to blame.
WRONG_ANSWERS = [
    ("01", "no guard", {"if row < rows:": "if row <= rows:"}, "out of bounds", "total +="),
    ("01", "the wrong stride", {"row * columns + column": "row * (columns - 1) + column"}, "and should be", "store_global_float(out"),
    ("01", "one CTA", {"(rows + 127) // 128": "1"}, "grid=1 starts 128 threads", ""),
    ("02", "elements for bytes", {"landed, 8 * 32 * 4": "landed, 8 * 32"}, "expects 256 bytes, and the loads that name it bring 1024", "arrive_expecting("),
    ("02", "box turned", {"box=(8, 32)": "box=(32, 8)"}, "has box=(32, 8)", "tma.load("),
    ("02", "coordinates turned", {"(column, row)": "(row, column)"}, "(column, row)", "tma.load("),
    ("02", "every thread loads", {"    if i == 0:\n        mbarrier.arrive": "    if i >= 0:\n        mbarrier.arrive"}, "meant for one", "arrive_expecting("),
    ("02", "nothing announced", {"mbarrier.arrive_expecting(shared.landed, 8 * 32 * 4)": "pass"}, "no thread has called", "mbarrier.wait("),
    ("03", "parity never flips", {"step % 2": "0"}, "the parity flips", "mbarrier.wait("),
    ("03", "parity reversed", {"step % 2": "(step + 1) % 2"}, "its first phase, pass 0", "mbarrier.wait("),
    ("03", "an arrival a thread", {"landed, 1)": "landed, 64)"}, "set up for 64 arrivals, and gets 1", "mbarrier.wait("),
    ("03", "overwrites too soon", {"thread.sync_cta()  #": "#"}, "before the next load overwrites it", "tma.load("),
    ("04", "addresses not swizzled", {"(chunk ^ (row % 8))": "chunk"}, "c ^ (r % 8)", "load_shared_16_bytes("),
    ("04", "map not swizzled", {", swizzle=128": ""}, "the tensor map has no swizzle", "load_shared_16_bytes("),
    ("05", "every warp at lane 0", {"((32 * warp) << 16)": "0"}, "lane << 16", "tcgen05.store("),
    ("05", "no brackets", {"tmem + ((32 * warp) << 16)": "tmem + (32 * warp) << 16"}, "so use brackets", "tcgen05.store("),
    ("05", "an address a thread", {"((32 * warp) << 16)": "(row << 16)"}, "must give one address", "tcgen05.store("),
    ("05", "bytes for columns", {"my_lanes + 4": "my_lanes + 16"}, "uninitialised", "tcgen05.load("),
    ("05", "frees too soon", {"    meet()\n    if warp": "    if warp"}, "between the loads and `free`", "tcgen05.free("),
    ("05", "a pair by default", {"(tmem, 32, cta_group=1)": "(tmem, 32)"}, "pass `cta_group=1`", "tcgen05.free("),
    ("06", "the default swizzle", {"shared.a, swizzle=32": "shared.a"}, "TMA wrote it with the 32-byte swizzle", "tcgen05.mma("),
    ("06", "takes TMEM's address for 0", {"tcgen05.mma(tmem,": "tcgen05.mma(0,"}, "TMEM allocated from column 256", "tcgen05.mma("),
    ("06", "A twice", {"descriptor(shared.b,": "descriptor(shared.a,"}, "takes B from `a`", "tcgen05.mma("),
    ("06", "adds to nothing", {"ones, False": "ones, True"}, "The first needs accumulate=False", "tcgen05.mma("),
    ("06", "reads too soon", {"mbarrier.wait(shared.done, 0)": "pass"}, "an MMA finishes later", "tcgen05.load("),
    ("07", "a box of one atom", {"box=(1, 4, 4, 128)": "box=(1, 1, 4, 128)"}, "a box of 1 × 1 × 4 × 128", "tma.load(shared.a_scales"),
    ("07", "a run-time offset", {"dsl.range_constexpr(4)": "range(4)"}, "use `dsl.range_constexpr`", "scale_descriptor("),
    ("07", "scale columns swapped", {"a_column, b_column, i > 0": "b_column, a_column, i > 0"}, "needs the atom at byte 0 of A's scales", "tcgen05.mma("),
    ("07", "a column an atom", {"128 + 4 * i, tmem + 144 + 4 * i": "128 + i, tmem + 144 + i"}, "multiple of 4", "tcgen05.copy_scales("),
    ("07", "scales among the sums", {"tmem + 128 + 4 * i": "tmem + 64 + 4 * i"}, "its own accumulator fills", "tcgen05.mma("),
    ("07", "a column never filled", {"a_column, b_column, i > 0": "a_column, b_column + 16, i > 0"}, "those so far start at 128, 144", "tcgen05.mma("),
    ("08", "values for bytes", {"a, (128 * step": "a, (256 * step"}, "they are at (128, 0)", "tma.load(shared.a,"),
    ("08", "a step for each MMA", {"(k + 255) // 256": "k // 64"}, "The rest multiply zeros", "tcgen05.mma("),
    ("08", "no wait for the MMAs", {"mbarrier.wait(shared.used, step % 2)": "pass"}, "have finished with it", "tma.load("),
    ("09", "the producer waits a lap early", {"(lap + 1) % 2": "lap % 2"}, "On its first lap a producer", "mbarrier.wait(shared.free"),
    ("09", "a negative parity", {"(lap + 1) % 2": "(lap - 1) % 2"}, "this is -1", "mbarrier.wait(shared.free"),
    ("09", "frees at once", {"tcgen05.commit(shared.free[slot], cta_group=1)": "mbarrier.arrive(shared.free[slot])"}, "have finished with it", "tma.load("),
    ("09", "waits for its own MMAs", {"free[slot], cta_group=1)": "free[slot], cta_group=1); mbarrier.wait(shared.free[slot], lap % 2)"}, "its own MMAs", "mbarrier.wait(shared.free[slot], lap % 2)"),
    ("09", "a step too many", {"(a.shape[1] + 255) // 256": "a.shape[1] // 256 + 1"}, "The rest multiply zeros", "tcgen05.mma("),
    ("09", "one slot", {"SCALE_BYTES = 3,": "SCALE_BYTES = 1,"}, "never runs ahead", "tma.load("),
    ("10", "one CTA's bytes", {"CTAS * STEP_BYTES": "STEP_BYTES"}, "CTA 1 loads", "arrive_expecting("),
    ("10", "the same half of B", {"tile_column + 128 * rank": "tile_column"}, "they are at (0, 128)", "tma.load(shared.b["),
    ("10", "meets its own CTA only", {"sync_cluster": "sync_cta"}, "rule 4", "tma.load("),
    ("10", "both CTAs multiply", {" and rank == 0:": ":"}, "only the leader", "mbarrier.wait(shared.ready"),
]  # fmt: skip


# The puzzle, the mistake, its slip, and a cause that it does not have.
MISLEADING = [
    ("01", "the wrong stride", {"row * columns + column": "row * (columns + 1) + column"}, "past the last"),
    ("03", "reads past the tile", {"row * 64": "row * 640"}, "must wait"),
    ("04", "does not transpose", {"32 * (4 * chunk + i) + row": "32 * row + 4 * chunk + i"}, "swizzle"),
    ("05", "frees too soon", {"    meet()\n    if warp": "    if warp"}, "brackets"),
    ("05", "every warp at lane 0", {"((32 * warp) << 16)": "0"}, "brackets"),
    ("06", "reads past its columns", {"write_result(tmem, c)": "write_result(tmem + 200, c)"}, "finishes later"),
    ("09", "threads share the inits", {"    if thread.index() == 0:\n        for i in dsl.range_constexpr(SLOTS):\n            mbarrier.init(shared.ready[i], 1)\n": "    if thread.index() < SLOTS:\n        mbarrier.init(shared.ready[thread.index()], 1)\n        mbarrier.fence_inits()\n    if thread.index() == 0:\n        for i in dsl.range_constexpr(SLOTS):\n", "(step > 0) | (i > 0)": "i > 0"}, "meant for one"),
]  # fmt: skip


def load(number, slip, folder):
    text = (ROOT / f"notebooks/solutions/basics/{number}.py").read_text(encoding="utf-8")
    for right, wrong in slip.items():
        assert text.count(right) == 1, right
        text = text.replace(right, wrong)
    (path := folder / "answer.py").write_text(text, encoding="utf-8")
    return runpy.run_path(str(path))["solution"]


def check(number, launch):
    return getattr(basics, f"check_{PUZZLES[number]}")(launch)


@pytest.mark.full
@pytest.mark.parametrize("number", sorted(PUZZLES))
def test_the_solution_passes_in_any_order_of_warps(number, tmp_path, monkeypatch):
    def in_another_order(call, seed):
        return ladder.inspect(call, seed=seed + 3)

    launch = load(number, {}, tmp_path)
    assert (verdict := check(number, launch)).passed, verdict
    monkeypatch.setattr("ladder.basics.trial.inspect", in_another_order)
    assert (verdict := check(number, launch)).passed, verdict


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "slip", "cause", "line"),
    [pytest.param(number, *rest, id=f"{number} {name}") for number, name, *rest in WRONG_ANSWERS],
)
def test_a_usual_mistake_is_told_its_cause_and_its_line(number, slip, cause, line, tmp_path):
    verdict = check(number, load(number, slip, tmp_path))
    assert not verdict.passed
    assert cause in verdict.explanation
    assert any(line in each for each in verdict.explanation.splitlines())


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "slip", "cause"),
    [pytest.param(number, *rest, id=f"{number} {name}") for number, name, *rest in MISLEADING],
)
def test_a_hint_names_no_cause_that_is_not_there(number, slip, cause, tmp_path):
    verdict = check(number, load(number, slip, tmp_path))
    assert verdict.explanation.startswith("With "), verdict  # It has compiled, and failed.
    assert cause not in verdict.explanation


@pytest.mark.full
def test_the_last_puzzle_is_a_gemm_on_gaussian_data_too(tmp_path):
    case = gaussian_case(40, 24, 288)
    c = case.a.dequantize().new_zeros(40, 24).half()
    load("10", {}, tmp_path)(case.a, case.b, c)
    assert case.check(c) > 0  # It raises on a wrong result, and only rounding makes this positive.


def test_a_checker_refuses_an_answer_that_runs_no_kernel():
    verdict = basics.check_launch(lambda x, out: out.copy_(x.sum(1)))
    assert not verdict.passed and "ran no kernel" in verdict.explanation
