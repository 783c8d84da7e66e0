"""Each exercise's checker refuses plausible wrong answers, and says what is wrong with them.

A wrong answer is the solution with a slip in it: each key of a slip is replaced by its value.
"""
# ruff: noqa: E501  (A wrong answer is one row of a table.)

import importlib
import runpy

import pytest

from common.paths import ROOT

PLAN = "cta.roles.k_extent(geometry, cta.args.k)"
POLICY = "createpolicy.fractional.L2::evict_first.b64 $out"
WIDE_STORE = """
@dsl.jit
def solution(cta, row, column, pairs):
    for first in dsl.range_constexpr(0, len(pairs), 8):
        address, inside = place_in_c(cta, row, column, first)
        halves = [pairs[first + 2 * i : first + 2 * i + 2] for i in range(4)]
        words = [dsl.ptx("mov.b64 $out, $two;", out=dsl.Int64, two=two) for two in halves]
        if inside:
            dsl.ptx("st.global.v4.b64 [$at], $words;", at=address, words=words)
"""
HALF_BY_LDMATRIX = """
from ladder.step10 import fragments

def solution(geometry, codes, row, k):
    return (fragments.a_codes if k else a_codes)(geometry, codes, row, k)
"""
DEALT_OUT = """
from common.device import thread

@dsl.jit
def solution(cta, warp):
    if warp == 0:
        only_load(cta, warp)
    else:
        for row in range(cta.args.head_rows + 3 * thread.cta_index() + warp - 1, cta.args.b_rows, 6):
            expand_row(cta, row)
"""
CLAIM, LOAD = "claim_next(cta, tile)\n", "cursor = load_tile(cta, tile, cursor)\n"
NEXT = "cta.roles.schedule.next(cta, tile)"
EARLY_ONCE = f"""if tile.turn == 0:
            {CLAIM}        {LOAD}        if tile.turn != 0:
            {CLAIM}"""

# The step, the mistake, the slip that makes it, and what the checker must say.
WRONG_ANSWERS = [
    ("00", "forgets the tile's row", {"2 * tile.row + cta.rank": "cta.rank"}, "are wrong"),
    ("00", "expects one CTA's bytes", {"landing = 2 *": "landing ="}, "arrive_expecting("),
    ("01", "reads %laneid", {"import dsl": "import dsl, thread", "solution = one_lane": "solution = lambda: thread.lane() == 0"}, "reads %laneid"),
    ("01", "leaves out the lane's sink", {"_|$out": "$out"}, "return dsl.ptx("),
    ("02", "one stage of each", {"operand_stages=2": "operand_stages=1"}, "deadlock"),
    ("02", "two stages of each", {"scale_stages=1": "scale_stages=2"}, "less of scale_stages"),
    ("03", "reads a shared column late", {"read(d, 192, 28) + shared[:4]": "read(d, 192, 32)"}, "read(d, 192, 32)"),
    ("03", "releases after 64", {"read(d, 0, 36)": "read(d, 0, 64)", " + read(d, 36, 28)": ""}, "after 64 columns"),
    ("04", "spells a wide store otherwise", {"solution = store": WIDE_STORE}, "has 256 bits"),
    ("04", "keeps the wrong half", {"odd == 1, left, right": "odd == 1, right, left"}, "are wrong"),
    ("05", "uses the opposite policy", {"    policy = ": f'    dsl.ptx("{POLICY};", out=dsl.Int64)\n    policy = ', '_first.b64 $out;", out=dsl.Int64, pure': '_last.b64 $out;", out=dsl.Int64, pure'}, "evict_last"),
    ("05", "covers half of the lines", {POLICY: f"{POLICY}, 0.5"}, "all of its lines"),
    ("06", "stops too soon", {"solution = edit": "solution = lambda ptx: limited(ptx, 255)"}, "nor does one fewer"),
    ("06", "goes too far", {"solution = edit": "solution = lambda ptx: limited(ptx, 24)"}, "Insufficient registers"),
    ("07", "adds a short MMA's length", {PLAN: "cta.args.k + 64"}, "The product had"),
    ("07", "always adds a stage", {PLAN: "cta.args.k + 256"}, "K = 192"),
    ("08", "rounds to 128", {"round_up(k, 64)": "round_up(k, 128)"}, "cover 896"),
    ("08", "keeps the long MMAs' rounding", {"round_up(k, 64)": "round_up(k, 192)"}, "cover 384"),
    ("09", "computes half of C", {"rows=grid.columns": "rows=min(32, grid.columns)"}, "leave out 256"),
    ("09", "forgets to turn back", {"[(row, column) for": "[(column, row) for"}, "leave out 448"),
    ("10", "leaves half to ldmatrix", {"solution = a_codes": HALF_BY_LDMATRIX}, "through ldmatrix"),
    ("10", "swaps the middle words", {"half in (0, 1)\n        for down in (0, 8)": "down in (0, 8)\n        for half in (0, 1)"}, "are wrong"),
    ("11", "ignores the tile", {"solution = width": "solution = lambda sms, m, n: round(sms**0.5)"}, "Another width"),
    ("11", "returns a float", {"solution = width": "solution = lambda sms, m, n: sms**0.5"}, "whole number"),
    ("12", "lets one store too many pend", {"store_stages - 2": "store_stages - 1"}, "race"),
    ("12", "still meets twice", {"        pass": '        dsl.ptx("barrier.sync.aligned 1, 256;")'}, "barriers for 12 boxes"),
    ("13", "never sends", {"buffer = send_tile(cta, tile, buffer)": "pass"}, "never gets as far"),
    ("13", "restarts the ring", {"cursor = load_tile(": "load_tile("}, "load_tile(cta, tile, cursor)"),
    ("14", "does not swap back", {"odd == 1, second, first": "odd == 1, first, first"}, "are wrong"),
    ("14", "takes the bands in order", {"(band ^ odd)": "band", "odd == 1": "odd == 2"}, "excess wavefronts"),
    ("15", "gives up a stage", {"stages=3": "stages=2"}, "at least 3 stages"),
    ("15", "keeps three store buffers", {"store_stages=2": "store_stages=3"}, "bytes of shared memory"),
    ("16", "has one stage", {'stages": [2]': 'stages": [1]'}, "two or more stages"),
    ("16", "tries everything", {'stages": [2]': 'stages": [1, 2, 3, 4]'}, "16 settings"),
    ("12", "leaves no store pending", {"cta.roles.geometry.store_stages - 2": "0"}, "all earlier stores"),
    ("17", "waits before it loads", {f"{LOAD}        tile = {NEXT}": f"following = {NEXT}\n        {LOAD}        tile = following"}, "waits for the answer before it loads"),
    ("17", "asks early only once", {f"{CLAIM}        {LOAD}": EARLY_ONCE}, "tile number 2"),
    ("17", "asks both early and late", {LOAD: f"{LOAD}        {CLAIM}"}, "claim_next(cta, tile)"),
    ("18", "forgets the scales", {" * 9 // 16": " // 2"}, "Fewer stages would do"),
    ("20", "is one bit off", {">> 6": ">> 7"}, "it should be"),
    ("20", "drops the sign", {"bits & 0x80008000 | ": ""}, "it should be -"),
    ("21", "snakes by rows, not bands", {"row // self.height % 2": "row % 2"}, "jumps"),
    ("21", "has one tall band", {"Snake()": "Snake(height=32)"}, "bands are gone"),
    ("22", "forgets to transpose", {"a).T": "a)"}, "expected float16 [16, 200]"),
    ("22", "expands the larger", {"<=": ">="}, "expanded 200 rows"),
    ("23", "permutes the other way", {"4, 2, 4)": "4, 4, 2)", "0, 1, 4, 2, 3": "0, 1, 3, 4, 2"}, "product is wrong"),
    ("23", "keeps pairs apart", {"0, 1, 4, 2, 3": "0, 1, 4, 3, 2"}, "product is wrong"),
    ("24", "runs past the last row", {"dsl.min(first + 4, args.b_rows)": "first + 4"}, "out of bounds"),
    ("24", "deals the rows out", {"solution = produce": DEALT_OUT}, "no row is claimed"),
    ("25", "counts only waves", {"clusters) * width": "clusters)"}, "columns of MMAs"),
    ("25", "ignores the waves", {"math.ceil(tiles / clusters)": "tiles"}, "columns of MMAs"),
    ("26", "always skips rank 0", {"rank != cta.rank": "rank != 0"}, "The product had"),
    ("26", "forgets the first meeting", {"thread.sync_cluster()": "pass"}, "KernelFault"),
    ("27", "keeps the ring's depth", {"stages=32": "stages=16"}, "The ring holds"),
    ("27", "keeps the wide MMA", {"tile_n=8": "tile_n=16"}, "cover 16 rows"),
    ("30", "tells only its column", {"my_row | my_column": "my_column"}, "deadlock"),
    ("30", "tells everyone", {"my_row | my_column": "0xFF"}, "KernelFault"),
    ("31", "forgets the scales", {" + k // 16": ""}, "MiB of the 48"),
    ("31", "may return no rows", {"max(1, patches)": "patches"}, "whole patches"),
    ("32", "takes the published pause", {"= 50, 370": "= 50, 50"}, "and nor does 80"),
    ("32", "forgets that K has four groups", {"= 50, 370": "= 680, 680"}, "cycles late"),
    ("33", "counts only the reads", {"return waves, ": "return "}, "15 waves where 14"),
    ("33", "counts only the waves", {", 1 / rows + 1 / columns": ""}, "in as few waves"),
    ("34", "hints the tokens' scales for the weights'", {"load_with(shared.a_scales[slot], args.a_scales, at, ready, policy=once)": "load(shared.a_scales[slot], args.a_scales, at, ready)", "load(shared.b_scales": "load_with(shared.b_scales", "64, tile.column), ready)": "64, tile.column), ready, policy=once)"}, "the weights' scales should"),
    ("34", "hints the tokens too", {"load(shared.b[": "load_with(shared.b[", "tile_n), ready)": "tile_n), ready, policy=once)"}, "the tokens' codes should have no"),
]  # fmt: skip


def verdict_with(slip, number, folder):
    source = (ROOT / f"notebooks/solutions/{number}.py").read_text(encoding="utf-8")
    for right, wrong in slip.items():
        assert right in source
        source = source.replace(right, wrong)
    (answer := folder / "answer.py").write_text(source, encoding="utf-8")
    check = importlib.import_module(f"ladder.step{number}.exercise").check
    return check(runpy.run_path(str(answer))["solution"])


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "slip", "says"),
    [pytest.param(n, slip, says, id=f"{n} {name}") for n, name, slip, says in WRONG_ANSWERS],
)
def test_a_wrong_answer_is_refused_with_its_reason(number, slip, says, tmp_path):
    verdict = verdict_with(slip, number, tmp_path)
    assert not verdict.passed
    assert says in verdict.explanation


@pytest.mark.full
def test_a_search_for_the_fewest_registers_need_not_catch_the_assemblers_refusal(tmp_path):
    verdict = verdict_with({"except BuildError:": "except ():"}, "06", tmp_path)
    assert verdict.passed, verdict
