"""`source()` and `diff()` show all the code that runs, and no other."""

import re

import pytest

import ladder


def defined(source):
    return set(re.findall(r"(?m)^\+?\s*(?:def|class) (\w+)", source))


@pytest.mark.parametrize(
    ("number", "runs", "is_dead"),
    [
        (
            9,
            "run_groups issue_group Group issue_mma store_wide claim_route",
            "store multiply_groups",
        ),
        (13, "run_store_warp send_tile load_tile", "send_when_ready wait_for_stores"),
        (23, "read_own_words decode_word multiply_group expand_at", "read_row decode_pairs"),
        (26, "decode_quarters store_transposed split", "decode_row store_tile"),
    ],
)
def test_source_follows_calls_fields_and_tuples_across_modules(number, runs, is_dead):
    names = defined(ladder.load(number).source())
    assert set(runs.split()) <= names
    assert not set(is_dead.split()) & names


def test_source_stops_at_the_wrappers():
    assert not {"arrive_expecting", "wait_ready", "ptx"} & defined(ladder.load(0).source())


def test_a_method_that_is_overridden_is_left_out():
    assert ladder.load(3).source("accumulators").count("def bands_before_release") == 1


def test_the_diff_shows_the_store_warp():
    diff = ladder.load(13).diff()
    assert {"run_store_warp", "send_tile"} <= defined(diff)
    assert "+helpers = (run_loader, run_store_warp)" in diff


def test_a_diff_leaves_out_the_helpers_that_both_steps_run():
    step = ladder.load(8)
    assert "def even_mmas(" in step.source("k_extent") and "def even_mmas(" not in step.diff()


def test_no_diff_shows_an_address(step):
    assert step.diff() and " at 0x" not in step.diff()
