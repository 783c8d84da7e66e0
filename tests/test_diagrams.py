"""Diagrams keep a unit's colour, share an axis when they compare, and explain their colours."""

import io

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image

from common.display import diagrams
from common.display.diagrams import Part
from common.display.style import UNITS
from common.emulator.counters import Span


def busy(unit, end):
    return Span(**{**dict.fromkeys(Span._fields), "cta": 0, "unit": unit, "start": 0, "end": end})


def legend(picture):
    return [text.get_text() for text in picture.legends[0].get_texts()]


def test_a_unit_has_its_colour_whichever_row_it_is_in():
    labels = {"tensor cores": "tensor cores", "loads": "load warp", "epilogue": "store warp"}
    for units in (labels, dict(reversed(labels.items()))):
        picture = diagrams.timeline("", [busy(unit, 1) for unit in units], units)
        colours = [to_hex(bars.get_facecolor()[0]) for bars in picture.axes[0].collections]
        assert colours == [UNITS[unit].lower() for unit in units]


def test_before_and_after_share_a_clock():
    traces = {"before": [busy("TMA", 900)], "after": [busy("TMA", 100)]}
    before, after = diagrams.timelines("", traces, {"TMA": "TMA"}).axes
    assert before.get_xlim() == after.get_xlim()
    assert after.get_xlim()[1] >= 900


def test_a_strip_adds_up_the_space_that_holds_nothing():
    parts = [Part("a", range(400), slots=2, filled=0.75), Part("b", range(400, 800))]
    assert legend(diagrams.strip("", parts, 1000, "bytes"))[-1] == "reserved, but empty: 100 bytes"


def test_a_grid_has_a_key_and_its_palette_changes_no_colour_visibly():
    key = {"codes": UNITS["loads"], "scales": UNITS["scales"]}
    picture, exact = diagrams.grid("A title", [[0, 1, -1]], across="K", key=key), io.BytesIO()
    assert legend(picture) == list(key)
    picture.savefig(exact, format="png", dpi=100)
    picture.set_layout_engine("none")
    shown = io.BytesIO(picture._repr_png_())
    a, b = (np.array(Image.open(png).convert("RGB"), int) for png in (exact, shown))
    assert np.abs(a - b).max() <= 8
    assert len(shown.getvalue()) < len(exact.getvalue()) * 0.7
