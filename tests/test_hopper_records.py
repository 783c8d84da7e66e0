"""Our Hopper records are whole, and the docs quote them."""

import pytest

from common.paths import ROOT
from ladder.benchmark import layer, traffic
from ladder.benchmark.measurements import MEASUREMENTS
from ladder.hopper import tables
from ladder.hopper.__main__ import main


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_every_measurement_has_a_record(name):
    assert MEASUREMENTS[name].shipped().gpu["target"] == "sm_90a"


@pytest.mark.parametrize("name", layer.MEASUREMENTS)
def test_every_measurement_of_the_layer_has_a_record(name):
    assert layer.MEASUREMENTS[name].shipped().shapes == list(layer.MEASUREMENTS[name].shapes)


@pytest.mark.parametrize("file", ["README.md", "docs/hopper.md", "docs/layer.md", "docs/limits.md"])
def test_the_tables_are_those_of_the_newest_records(file):
    text = (ROOT / file).read_text(encoding="utf-8")
    assert tables.filled(text) == text, "run `python -m ladder.hopper tables`"


def test_the_script_rewrites_only_what_is_between_its_markers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- hopper table -->\nstale\n<!-- end of hopper table -->\nafter\n")
    main(["tables", str(page)])
    before, opening, *table, closing, after = page.read_text(encoding="utf-8").splitlines()
    assert (before, after) == ("before", "after")
    assert (opening, closing) == ("<!-- hopper table -->", "<!-- end of hopper table -->")
    assert "\n".join(table) == tables.headline()


def test_a_page_with_no_markers_is_named_and_left_alone(tmp_path, capsys):
    page = tmp_path / "page.md"
    page.write_text("text\n")
    with pytest.raises(SystemExit):
        main(["tables", str(page)])
    assert "page.md: it has no <!-- hopper table -->" in capsys.readouterr().err
    assert page.read_text() == "text\n"


def test_the_l2_model_is_within_two_per_cent_of_nsight_compute_at_8192():
    launches = [each for each in traffic.load()["launches"] if each["shape"] == [8192] * 3]
    assert len(launches) == 4
    for launch in launches:
        assert launch["simulated_dram_bytes"] == pytest.approx(launch["dram_read_bytes"], rel=0.02)


def test_drift_keeps_the_l2_model_within_a_fifth_at_16384():
    launches = [each for each in traffic.load()["launches"] if each["shape"] == [16384] * 3]
    assert len(launches) == 4
    for launch in launches:
        assert launch["simulated_dram_bytes"] == pytest.approx(launch["dram_read_bytes"], rel=0.2)
