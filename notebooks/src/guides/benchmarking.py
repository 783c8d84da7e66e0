# %% [markdown]
# # Four ways to time a kernel
#
# A modern GPU multiplies matrices as fast as its power supply allows. Its speed therefore depends
# on how hot it is, on what it did a moment ago, and even on the data: zeros are cheap. There is no
# one true figure for a kernel, and "4.7% faster than cuBLAS" means nothing without the method.
#
# Three precautions come first, and every protocol of `ladder bench` takes them.
#
# 1. **Real data.** Quantised Gaussian values, never constants.
# 2. **No help from the last launch.** Its operands must not still be in the L2, so the launches
#    rotate through copies of them. A cache hint can let part of a copy outlive its turn, so confirm
#    any gain from a hint with ten times as many copies.
# 3. **The baseline in the same run**, taking turns to go first, with both results verified. Both
#    read the same copies of A and B and write the same copies of C, so the L2 favours neither.
#
# After that there is a choice. The GB300 article makes it in four ways:

# %%
from common.bench import protocol, published, records
from common.display import ratios, stretches
from common.display.stretches import Stretch
from common.display.style import BLUE, GREEN, GREY, ORANGE, PINK
from common.display.tables import Table


def sequence(*parts):
    at, row = 0, []
    for length, label, colour in parts:
        row.append(Stretch(at, at := at + length, label, colour))
    return row


ours, baseline, clear = (4, "25 of ours", BLUE), (4, "25 of cuBLAS", ORANGE), (1, "clear", PINK)
rest, warm_up = (4, "rest 8 s", GREY), (2, "8 untimed", GREEN)
rows = {
    "cooled": sequence(rest, warm_up, ours, rest, warm_up, baseline),
    "cleared": sequence(
        *[(2, "warm up", GREEN), *[clear, (1, "ours", BLUE)] * 4],
        *[(2, "warm up", GREEN), *[clear, (1, "cuB.", ORANGE)] * 4],
    ),
    "locked": sequence(
        *[(3, "rest 8 s", GREY), warm_up, (5, "25 of ours, slowly", BLUE)],
        *[(3, "rest 8 s", GREY), warm_up, (5, "25 of cuBLAS, slowly", ORANGE)],
    ),
    "sustained": sequence(
        *[(3, "20 s untimed", GREEN), (7, "ours for 40 s", BLUE)],
        *[(3, "20 s untimed", GREEN), (7, "cuBLAS for 40 s", ORANGE)],
    ),
}
picture = stretches.draw("One round of each protocol", rows, "time, not to scale")
picture.axes[0].set_xticks([])
picture

# %% [markdown]
# Each value of `--protocol` answers a different question.
#
# - **`cooled`**: how fast is a short burst on a rested GPU? Eight untimed launches wake it, and 25
#   are timed, on rotated copies of the operands. This gives the article's headline.
# - **`cleared`**: the same, as Triton's `do_bench` asks it. Overwrite the L2 before each launch,
#   time each launch alone, and take the median.
# - **`locked`**: which does more in a cycle? With the clock fixed low, power drops out.
# - **`sustained`**: which does more for a watt? The launches never stop, and only seconds 20 to 60
#   count, when the power limit decides.
#
# ## The article's GB300

# %%
figures = published.load("gb300")
Table(
    ["protocol", "the article's kernel", "cuBLASLt", "ratio"],
    [
        [
            ours.name,
            f"{row['article']:.3f}",
            f"{row['cublaslt']:.3f}",
            f"{row['article'] / row['cublaslt']:.3f}",
        ]
        for ours, row in zip(protocol.ARTICLE, figures["protocols"], strict=True)
    ],
    f"PFLOP/s at 8192³; the lock was at 1305 MHz. {published.provenance(figures)}",
)

# %% [markdown]
# One kernel is 3.9% or 7.8% ahead, and 19% faster than itself, as you please. The lead is widest
# with the clock locked and narrowest when sustained: part of it comes from keeping the tensor cores
# busier, and a GPU at its power limit takes some of that back as a lower clock.
#
# ## Our H100
#
# These are the same protocols on the Hopper ladder's best kernel for large products, against
# expanding both operands and calling cuBLAS. Each row is a run of its own, so compare
# the ratios more than the speeds.

# %%
runs = {run.protocol["name"]: run for run in records.load_all(records.SHIPPED / "protocols")}
cube, arms = (8192, 8192, 8192), ["step24", "expand + cuBLAS"]


def row(run):
    speeds = [f"{run.result(arm, cube).teraflops():.0f}" for arm in arms]
    return [
        run.protocol["name"],
        run.protocol["rounds"],
        *speeds,
        f"{run.speedup(*arms, cube):.3f}",
    ]


Table(
    ["protocol", "rounds", *arms, "ratio"],
    [row(runs[name]) for name in ("cooled", "cleared", "sustained")],
    f"TFLOP/s at 8192³, measured on {runs['cooled'].gpu['name']} "
    f"with cuBLAS {runs['cooled'].versions['cublas']}.",
)

# %% [markdown]
# The pattern repeats. A minute of load costs both sides about an eighth of their speed, and our
# lead shrinks.
#
# There is no `locked` row. A lock affects everyone who uses the GPU and outlasts the process, so
# this project never sets one. `--protocol locked` looks for a lock that *you* have set, records its
# clock, and otherwise prints the `nvidia-smi` commands that set and remove one.
#
# ## One shape proves little
#
# The article's author says plainly that the kernel loses to cuBLASLt on several other shapes. A
# kernel tuned at 8192³ assumes many more tiles than SMs. `ladder bench 24 --sweep --quick` tries a
# dozen shapes:

# %%
ratios.by_shape(runs["quick"], "step24")

# %% [markdown]
# Both losses are products with too few tiles to fill the GPU. Steps 25 to 27 exist for those, and
# `ladder.gemm` chooses among them.
#
# ## On your own GPU
#
# ```sh
# ladder bench                           # every step that it runs, by our quicker standard protocol
# ladder bench 09 --protocol cooled      # the article's headline: about 80 s
# ladder bench 09 --protocol sustained   # about 6 minutes
# ladder bench 09 --sweep
# ```
#
# On a Blackwell, run `ladder doctor` first. The cuBLAS that comes with torch is older than the
# article's, and a later one is about 5% faster on a GB300, which is the whole lead. The doctor
# gives the command that installs a newer one.
#
# Trust a difference only if it is larger than the spread that the table prints beside it, and
# compare figures only within one run. [The manual](../../docs/benchmarking.md) has the details.
#
# ---
#
# ← [09 L2 ownership](../09_l2_ownership.ipynb) ·
# [The map](../README.md) ·
# [The L2's two sides](l2_sides.ipynb) →
