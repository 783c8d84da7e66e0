"""A picture's plain form, which the site uses as alt text, says what the picture shows."""

from common.display import diagrams
from common.display.style import canvas, panels


def test_bars_are_read_out_by_name_with_the_title_and_the_source():
    picture, found = panels("Two kernels", 2, "Measured on\nan H100.", [["small", "large"]])
    for (title, axes), speeds in zip(found.items(), ([10, 20], [30, 40]), strict=True):
        bars = axes.barh([0, 1], speeds)
        axes.set_yticks([0, 1], ["before", "after"] if title == "small" else ["", ""])
        axes.set(title=title, xlabel="TFLOP/s")
        if title == "small":
            axes.bar_label(bars)
        else:
            for row, speed in enumerate(speeds):
                axes.text(speed, row, f" {speed}")
    assert repr(picture) == (
        "<Picture: Two kernels. small. TFLOP/s. before: 10. after: 20. "
        "large. TFLOP/s. before: 30. after: 40. Measured on an H100.>"
    )


def test_a_line_plot_names_its_axes_and_its_lines():
    picture, axes = canvas("Time", 2)
    axes.plot([1, 2], [3, 4], label="ours")
    axes.set(xlabel="M", ylabel="µs")
    axes.legend()
    assert repr(picture) == "<Picture: Time. µs against M. Key: ours.>"


def test_a_large_grid_is_cut_short():
    labels = [[f"cell {row}, {column}" for column in range(16)] for row in range(16)]
    text = repr(diagrams.grid("Cells", [[0] * 16] * 16, labels, across="column"))
    assert "cell 0, 1" in text
    assert "and so on" in text
    assert len(text) < 1000
