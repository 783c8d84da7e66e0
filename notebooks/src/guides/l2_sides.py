# %% [markdown]
# # The L2's two sides
#
# Diagrams draw the L2 as one box that all SMs share. On a large GPU it is two boxes, with a link
# between them. A GB300 is two dies, so there it is no surprise, but an H100 is built the same way
# on one. That lets us measure on Hopper what
# [the GB300 article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4) describes for
# Blackwell. This guide is the background to [step 09](../09_l2_ownership.ipynb).
#
# "Side" means two separate things, and it pays to keep them apart.
#
# - Every **SM** sits on one side, next to half of the cache.
# - Every **address** has its *home* on one side, the half that is wired to its DRAM.
#
# ## Finding the sides
#
# An atomic is carried out at its address's home, so no nearer copy can speed it up. Our probe lets
# one SM at a time run a chain of them, in which each result is added to the next address so that
# nothing overlaps.

# %%
from common.bench import published, sides
from common.bench.survey import Survey
from common.display.source import source_of
from common.display.tables import Table
from common.runtime.gpu import current_gpu
from ladder.show import l2

source_of(sides.time_atomics)

# %% [markdown]
# With a GPU whose L2 has two sides, the next cell surveys it. Otherwise it loads our H100's survey,
# which `ladder bench --sides` made.
#
# **Predict.** The picture shows each SM's time to each of some addresses. If the L2 were one box,
# it would have one colour. What will two sides look like?

# %%
gpu = current_gpu()
survey = Survey.take(gpu) if gpu and gpu.target and any(sides.sides_of(gpu)) else Survey.load()
l2.latencies(survey)

# %% [markdown]
# On our H100 there are only two kinds of column, and one is the negative of the other: what is near
# for one group of SMs is far for the rest. The groups are not the first and the second half of the
# SMs' numbers, so they cannot be guessed. The two SMs of a pair always agree.

# %%
survey

# %%
figures = published.load("gb300")
article = figures["l2"]
Table(
    ["", "the article's GB300s"],
    [
        ["SMs on each side", ", ".join(article["splits"])],
        ["a near atomic", f"{article['near_ns']} ns"],
        ["a far atomic", f"{article['far_ns']} ns"],
        ["address bits that choose the home", article["mask"]],
    ],
    f"Published by {figures['source']['author']} in “{figures['source']['title']}”.",
)

# %% [markdown]
# Crossing between dies costs 2.3 times a near trip, and crossing an H100 about 1.7 times. The split
# differs between chips of one model, so it must be probed and cannot be looked up.
#
# ## The address hash
#
# Which addresses live where? Not the lower half of memory on one side: a single matrix would then
# use half of the bandwidth. The homes are shuffled finely.

# %%
l2.homes(survey)

# %% [markdown]
# The rule is a parity. Take certain bits of the *physical* address, and XOR them together:
#
#     home = parity(address & mask) ^ phase
#
# The lowest bit of the mask is bit 12, so the 4 KB within a segment stay together, and of each
# aligned 8 KB one half is on each side. Higher bits stop a regular stride, such as a matrix's rows,
# from landing on one side every time. We see only virtual addresses, which agree with physical ones
# within a 2 MB page. All that lies above is folded into `phase`, so a slab has either this pattern
# or its negative. The four in the picture happen to agree.
#
# The mask can be read off by flipping one bit of the address at a time, and then tested on every
# segment. That is the last line of the survey above. The article credits its own mask to Aroun
# Demeure's QuickRunCUDA.
#
# ## Ownership moves readers, not data
#
# It is tempting to conclude that we should put each matrix on the side that reads it. We cannot. A
# panel of A is over a megabyte, so its home is half on each side whoever reads it:

# %%
panel_segments = 256 * 8192 // 2 // sides.SEGMENT
on_second = survey.homes[0, :panel_segments].sum()
print(f"Of a panel's {panel_segments} segments of codes, {on_second} have their home on side 1.")

# %% [markdown]
# The article finds that the slower trip hardly hurts, as TMA keeps many loads in flight. What hurts
# is **capacity**. An SM's ordinary read looks on its own side first, and what it fetches from the
# far home is kept on its own side too. Data that both sides read is stored twice, and the cache is
# in effect half its size. We test that below, against what an H100 reads from DRAM.
#
# [step09](../09_l2_ownership.ipynb) therefore leaves every byte where it is and moves the
# *readers*. All the tiles that need one panel of A run on one side. Half of that panel still
# crosses the link, once. But the other side never asks for it, and has that much more room.
#
# ## Is the simulation right?
#
# Our model of all this is short: two caches that drop what was used least recently, and clusters
# that walk along K, each at its own speed. On Hopper we can hold it against Nsight Compute, by
# giving step23 the route table of step09.

# %%
from IPython.display import Markdown

from ladder.hopper import figures as hopper
from ladder.hopper import tables

hopper.dram_reads(8192)

# %%
Markdown(tables.dram())

# %% [markdown]
# At 8192³ it is within 2% for every order, and at 4096³ within 15%. With a single cache of the full
# size, the same model is up to 70% too low, which is good evidence for the two copies.
#
# At 16384³ the compact orders depend on the tiles of a wave reading a panel at the same moment.
# With every cluster in step, the model sees only **half** of their traffic. It comes within 20%
# once the slowest cluster takes about 1% longer than the fastest, which we fitted to launches
# like these. So distrust it where sharing within a wave is all that an order has.
#
# ## From bytes to time
#
# **Predict.** At 8192³, row-major reads 2.8 times as much from DRAM as the other orders. How much
# slower will it be? And will ownership beat the other compact orders? The first bar is step23's own
# order, in raster groups.

# %%
hopper.bars("tile-orders")

# %% [markdown]
# Row-major loses only 4% at 8192³, and ownership is level with the other compact orders, although
# Nsight Compute does show less traffic on the link. A Hopper multiplies in FP16, at about a ninth
# of a GB300's NVFP4 rate, and with any compact order its tensor cores are already busy for 94% of
# the launch. That leaves the L2 little to win. An idea that is worth 1% on one GPU has to be
# measured again on the next.

# %% [markdown]
# ---
#
# ← [08 Fold the tail](../08_fold_the_tail.ipynb) · [The map](../README.md) ·
# [09 L2 ownership](../09_l2_ownership.ipynb) →
