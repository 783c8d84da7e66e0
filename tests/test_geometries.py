"""A geometry either gives a right kernel, or is refused by the name of the size that is wrong."""

from dataclasses import fields, replace

import pytest

import ladder

REFUSED = [
    (6, {"tile_n": 128}),
    (6, {"tile_m": 128}),
    (6, {"mma_k": 128}),
    (6, {"operand_k": 128}),
    (6, {"operand_k": 384}),
    (6, {"scale_k": 96}),
    (0, {"operand_k": 256}),
    (8, {"scale_k": 384}),
    (20, {"tile_n": 64}),
    (20, {"stage_k": 64}),
    (20, {"producers": 1}),
    (20, {"decoded_stages": 1}),
    (20, {"cluster": 2}),
    (21, {"tile_m": 128}),
    (21, {"tile_n": 256, "tile_m": 512}),
    (21, {"tile_n": 96, "store_stages": 1}),
    (21, {"stages": 1}),
    (21, {"producer_registers": 20}),
    (22, {"tile_m": 512, "tile_n": 128}),
    (26, {"tile_m": 64}),
    (26, {"tile_n": 16}),
    (27, {"tile_n": 1}),
    (27, {"tile_m": 48}),
    (27, {"tile_m": 64.0}),
]
ACCEPTED = [
    (2, {"operand_k": 96}),
    (7, {"scale_k": 384, "scale_stages": 3}),
    (8, {"mma_k": 64, "operand_k": 128, "scale_k": 128}),
    (33, {"mma_k": 64, "operand_k": 64, "scale_k": 64}),
    (20, {"tile_m": 128, "stages": 1}),
    (21, {"tile_m": 512, "tile_n": 64, "store_stages": 1}),
    (24, {"tile_m": 384, "tile_n": 192, "cluster": 3, "store_stages": 1, "producers": 2}),
    (26, {"tile_m": 256, "tile_n": 32}),
    (27, {"tile_m": 16, "tile_n": 8, "stages": 8}),
]


def sized(number, sizes):
    step = ladder.load(number)
    return step.but(geometry=replace(step.roles.geometry, **sizes))


@pytest.mark.parametrize(("number", "sizes"), REFUSED, ids=str)
def test_a_size_that_cannot_work_is_refused_by_name(number, sizes):
    pytest.importorskip("cutlass")  # A rule of one role alone shows when that role is compiled.
    with pytest.raises(ValueError, match=rf"^{next(iter(sizes))} is "):
        sized(number, sizes).build()


def test_no_size_of_any_step_may_be_0(step):
    geometry = step.roles.geometry
    for name in (
        each.name for each in fields(geometry) if type(getattr(geometry, each.name)) is int
    ):
        with pytest.raises(ValueError, match=name):
            replace(geometry, **{name: 0})


@pytest.mark.full
@pytest.mark.parametrize(("number", "sizes"), ACCEPTED, ids=str)
def test_a_size_at_the_edge_of_what_is_accepted_works(number, sizes):
    sized(number, sizes).count(40, 72, 912, races=True)
