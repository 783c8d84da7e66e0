# %% [markdown]
# # 02 · K=256 stages
#
# The MMA warp can now keep up, so the tensor cores wait for something else: their operands.
#
# A slot of the ring goes round a cycle. It is freed, TMA is asked to fill it, the bytes arrive a
# long time later, and the MMAs use them. However fast memory is, each slot can deliver only one
# stage for each trip round that cycle. So a ring's rate is at most **the bytes that it holds,
# divided by the time of a round trip**. This is Little's law, and it makes the size of the ring a
# speed limit.
#
# Shared memory is full, but the ring is not. A stage holds K=192, because that suits the scales. A
# row of 192 codes is 96 bytes in a line of 128, so a quarter of the ring holds nothing. With K=256,
# a row is exactly one line. The price, which [the
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)
# pays in its second optimisation, is that 96 does not divide 256.
#
# *A B200 has only K=64 MMAs, which divide 256 and never meet this problem. So step02 has no B200
# build and is emulated there. The wide stages reach a B200 with step03.*

# %%
import dataclasses

import ladder
from common.display import diagrams, stretches
from common.display.source import source_of
from common.display.style import UNITS
from common.display.tables import Table
from ladder import show
from ladder.step02.group import Group, Stages
from ladder.step02.main_loop import issue_group

before, step = ladder.load("step01"), ladder.load("step02")
step.diff("geometry")

# %% [markdown]
# ## Three rulers
#
# Codes now come in 256s, scales still in 192s, and MMAs in 96s.
#
# **Predict.** At what K do all three line up again? How many MMAs before that point begin in one
# stage of codes and end in the next?

# %%
mmas = [
    mma._replace(colour=UNITS["look here"]) if mma.start // 256 != (mma.end - 1) // 256 else mma
    for mma in stretches.tiled(768, 96, "MMA {}", UNITS["tensor cores"])
]
rows = {
    "codes": stretches.tiled(768, 256, "stage {}", UNITS["loads"]),
    "MMAs": mmas,
    "scales": stretches.tiled(768, 192, "stage {}", UNITS["scales"]),
}
key = {"straddles two stages of codes": UNITS["look here"]}
stretches.draw("One group", rows, "K", ticks=range(0, 769, 96), key=key)

# %% [markdown]
# They meet at K=768, which we call a *group*, and two of its eight MMAs *straddle*.
#
# An MMA finds its operand through a descriptor with one start address. But MMA 2 needs the last 32
# bytes of each row of stage 0, and then the first 16 of stage 1, which may be anywhere: after the
# ring's last slot comes its first. The GB300 has a mode for just this. With one bit set, a field of
# the descriptor that is otherwise idle holds the *absolute address* at which each row goes on. The
# kernel sets that bit for every K=96 MMA, and those that do not straddle never use the second
# address.
#
# ## Wait late, free early
#
# With three rulers there is no tidy loop over stages. So the loop runs over groups, and is unrolled
# inside. One rule places every barrier: wait for a stage just before its first use, and free it
# just after its last. Read this picture a column at a time, from the top down.

# %%
cells = []
for start in range(0, 768, 96):
    end = start + 96
    begins = [k // 256 for k in range(start, end) if k % 256 == 0]
    ends = [k // 256 for k in range(start, end) if k % 256 == 255]
    cells.append(
        [
            "scales 0" * (start == 0),
            "".join(f"codes {stage}" for stage in begins),
            f"MMA {start // 96}",
            f"scales {end // 192}" * (end % 192 == 0 and end < 768),
            "".join(f"codes {stage}" for stage in ends),
        ]
    )
labels = list(zip(*cells, strict=True))
diagrams.grid(
    "All that the MMA warp does in one group",
    [
        [unit if text else -1 for text in row]
        for unit, row in zip((0, 1, 2, 0, 1), labels, strict=True)
    ],
    labels,
    across="MMA",
    rows=["wait, copy, free", "wait for", "issue", "wait, copy, free", "free"],
    key={"scales": UNITS["scales"], "codes": UNITS["loads"], "MMAs": UNITS["tensor cores"]},
)

# %% [markdown]
# A stage of scales is freed as soon as it has been copied to TMEM, before the MMAs that use it. A
# stage of codes is held until its last MMA is done. During MMAs 2 and 5, two of them are held at
# once.
#
# Look at column 5, where two things fall due together. Stage 1 of the codes could be freed at once,
# but the next scales are copied *first*. The article found that order to matter. It keeps the copy
# directly behind the MMA, with no commit between them.
#
# Why not give the copies a warp of their own, as the loads have? Only one thread's copies and MMAs
# keep their order for free. A second warp would need two more mbarriers, to say that the scales are
# in TMEM and that they may be overwritten, and at 128 cycles an MMA even a barrier has a cost. The
# article adds that a kernel with [cluster launch control](17_cluster_launch_control.ipynb) often
# has no warp to spare.
#
# Nobody has to write that table by hand. Which stage begins or ends in which MMA is plain
# arithmetic on K, done in Python while the kernel is compiled, and none of it reaches the GPU:

# %%
source_of(issue_group, Group.multiply, Stages.wait_for, Stages.release)

# %% [markdown]
# `step.diff("multiply")` shows the rest. The loaders have not changed at all, since they read the
# width of a stage from the geometry.

# %%
step.verify()

# %% [markdown]
# ## What has changed?

# %%
counted = [each.count(256, 256, 3072) for each in (before, step)]
geometries = [each.roles.geometry for each in (before, step)]
Table(
    ["", before.name, step.name],
    [
        ["bytes of shared memory", *(g.shared.bytes for g in geometries)],
        ["K that the ring of codes holds", *(g.operand_stages * g.operand_k for g in geometries)],
        ["bytes loaded", *(each["tma_load_bytes"] for each in counted)],
        ["TMA loads", *(each["tma_loads"] for each in counted)],
    ],
    "Counted. The loads are those of one tile at K = 3072.",
)

# %% [markdown]
# The same shared memory now reaches a third further ahead. The same bytes also come in an eighth
# fewer loads: half of step01's loads were of scales, which are as before, and the other half have
# fallen by a quarter.
#
# So there are two possible causes for a gain. The article credits the loads, whose rows are now
# whole lines. We credit the depth of the ring. One of the article's own experiments bears on that.
# It took away one of the six wide stages, which keeps the whole lines and brings the ring down to
# K=1280, not far above step01's 1152. That cost **12%**, nearly all of this step's gain of 15%. So
# depth is enough to explain most of it, though we cannot rule out that the lines help too.

# %%
show.bounds(before, step)

# %% [markdown]
# The bound from bytes in flight falls by almost a quarter, and drops just below that of the L2.
# (The tensor cores' bound rises by 2%, since K is now padded to whole groups. [Step
# 07](07_skip_the_dead_tail.ipynb) takes that back.) The model's round trip is one of the constants
# that were fitted to the article's figures, so take the direction from this picture, and do not
# take the size as a confirmation.
#
# From here on, the longest bar is the rate at which the L2 can feed the SMs. We borrow that rate
# from a B200, since none is published for a GB300. The two bars are so close that both still count.

# %%
show.throughput(step)

# %% [markdown]
# You can repeat the article's experiment with five stages yourself. `ladder.compare` gives a
# verdict on any change. It measures if your GPU runs both kernels, and otherwise it estimates, and
# says so when a difference is too small to trust.

# %%
five = step.but(
    name="five stages", geometry=dataclasses.replace(step.roles.geometry, operand_stages=5)
)
print(ladder.compare(step, five, (8192, 8192, 8192)).verdict)

# %% [markdown]
# ## Exercise: how shallow can a ring be?
#
# Scales are less sensitive: in the article, six stages in place of seven cost only 1.2%. Either
# way, speed suffers long before correctness does. But correctness has a floor too. Find the
# smallest `operand_stages` and `scale_stages` with which the kernel still finishes. Predict both
# from the picture of waits first, and note that they are not equal. Go too low, and the emulator
# will list who waits for whom.

# %%
from ladder.step00.geometry import Geometry
from ladder.step02.exercise import check

check(Geometry(operand_k=256, operand_stages=6, scale_stages=7))

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# A ring needs as many slots as the MMA warp ever holds at once. In column 2, which comes first: the
# wait for stage 1 of the codes, or the freeing of stage 0?
#
# <details><summary>Hint 2</summary>
#
# Scales leave their slot for TMEM, and the slot is freed before the next stage is asked for.
#
# <details><summary>Hint 3</summary>
#
# The answer is [solutions/02.py](solutions/02.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [01 Read `%laneid`](01_read_laneid.ipynb) · [The map](README.md) · [03 Two
# accumulators](03_two_accumulators.ipynb) →
