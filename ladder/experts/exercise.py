"""The checkers of the exercises in notebooks/experts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import torch

from common.sizes import ceil_div
from ladder.exercise import NotYetError, checker
from ladder.experts.weights import HALF_STRIP

_WIDEST, _BOX = 256, 32


@checker
def check_bound(most_tiles: Callable[[int, int, int], int]) -> str:
    """Against every way to share up to 10 assignments among up to 4 experts."""
    for assignments, experts, rows in itertools.product(range(1, 11), range(1, 5), (2, 3, 4)):
        ways = itertools.combinations_with_replacement(range(assignments + 1), experts)
        needed, worst = max(
            (sum(ceil_div(count, rows) for count in counts), counts)
            for counts in ways
            if sum(counts) == assignments
        )
        if (given := most_tiles(assignments, experts, rows)) != needed:
            raise NotYetError(
                f"For {assignments} assignments, {experts} experts and tiles of {rows} rows it "
                f"gives {given}. The worst routing's counts are {list(worst)}, which need {needed}."
            )
    return "It is the most that any routing needs, and some routing needs that many."


@checker
def check_order(order: Callable[[int], Sequence[int] | torch.Tensor]) -> str:
    for features in (16, 48):
        rows = torch.as_tensor(order(features))
        if sorted(rows.tolist()) != list(range(2 * features)):
            raise NotYetError(f"For {features} features it must list rows 0 to {2 * features - 1}.")
        upper, lower = rows.view(-1, 2, HALF_STRIP).transpose(0, 1).flatten(1).tolist()
        for feature, pair in enumerate(zip(upper, lower, strict=True)):
            if pair != (wanted := (feature, features + feature)):
                raise NotYetError(
                    f"With {features} features, the thread that stores feature {feature} holds "
                    f"rows {pair}. It needs that feature's gate and up, which are rows {wanted}."
                )
    return "Every thread holds the gate and the up of the feature that it stores."


def tile_microseconds(rows: int) -> float:
    """A warpgroup's estimated time for 1024 of K, as fitted to the layer on an H100."""
    return max(1.39 + 0.0116 * rows, 0.226 + 0.0184 * rows)


@checker
def check_cut(cut: Callable[[int], Sequence[int]]) -> str:
    least = {0: 0.0}
    for boxes in range(1, 33):
        lasts = range(1, min(boxes, _WIDEST // _BOX) + 1)
        least[boxes] = min(least[boxes - last] + tile_microseconds(last * _BOX) for last in lasts)
        widths = list(cut(rows := boxes * _BOX - 5))
        if sum(widths) < rows or any(w % _BOX or not 0 < w <= _WIDEST for w in widths):
            raise NotYetError(
                f"For {rows} rows it gives {widths}. The tiles must hold all the rows, and each "
                f"must be a multiple of {_BOX}, up to {_WIDEST}."
            )
        if (own := sum(map(tile_microseconds, widths))) > 1.01 * least[boxes]:
            raise NotYetError(
                f"For {rows} rows, {widths} take an estimated {own:.2f} µs, and "
                f"{least[boxes]:.2f} is possible."
            )
    return "Up to 1024 rows, no other cut is estimated to be over 1% faster."
