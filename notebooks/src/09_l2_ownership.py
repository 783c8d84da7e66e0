# %% [markdown]
# # 09 · L2 ownership
#
# Little is left to do inside an SM. What remains is between them: *which* tiles run at the same
# time, and *where*.
#
# Tile (m, n) of C reads *panel* m of A and panel n of B, where a panel is 256 rows over all of K.
# At 8192³ there are 32 × 32 tiles, so each panel is wanted 32 times, and the L2 cache decides how
# many of those reads go further. The GPU's 76 pairs of SMs work on a *wave* of 76 tiles at a time.
# So far they have taken the tiles in plain order, one line of C after another, and a wave reads 3
# panels of one matrix and all 32 of the other.
#
# That order is called the *rasterisation*. The textbook move is to run compact *pockets* of tiles
# together, since a block of 8 × 8 needs only 16 panels.
#
# **Predict.** The author of [the
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)
# had used this idea on an H100, and tried it here. How much did pockets gain?

# %%
import ladder
from common.bench import published
from common.bench.l2_model import Footprint, simulate, waves_of
from common.display import diagrams
from common.display.diagrams import Area
from common.display.source import source_of
from common.display.tables import Table
from ladder import evidence, show
from ladder.show import l2
from ladder.step09 import orders, routes

before, step = ladder.load("step08"), ladder.load("step09")
figures = published.load("gb300")
speeds = [[order, f"{speed:.3f}"] for order, speed in figures["tile_orders"].items()]
Table(["order", figures["unit"]], speeds, published.provenance(figures))

# %% [markdown]
# They **lost**, by 0.8%. The third row is this notebook's idea, which turns that loss into a gain
# of 1%.
#
# ## Two caches
#
# The textbook assumes one cache. But a GB300 is two dies, or *sides*, each with about half of the
# SMs and half of the L2. Every address has its *home* on one side, chosen by a hash that alternates
# every few kilobytes, so half of any panel is at home on each. When an SM reads data whose home is
# on the far side, the data crosses a link between the dies, and a copy stays on the near side too.
# [The guide to the L2's two sides](guides/l2_sides.ipynb) shows how to measure this.
#
# The slower trip is not the trouble, since the rings hide it. The trouble is that a panel which is
# read from both sides crosses the link in both directions, and is stored twice. An order that
# ignores the sides does that to every panel.
#
# **Ownership** gives each row of tiles to one side. We cannot choose where data lives, but we can
# choose who reads it. A row's panel of A is then wanted on one side only. B is still read by
# everyone.

# %%
areas = [Area(4.4, 1.3, 1.2, 1, "link", "idle")]
for side, rows in enumerate(("upper", "lower")):
    x = 5.7 * side
    areas += [
        Area(x, 0, 4.3, 2.6, f"side {side}"),
        Area(
            x + 0.1,
            0.1,
            4.1,
            0.9,
            f"about 76 SMs, which compute\nthe {rows} rows of C",
            "tensor cores",
        ),
        Area(
            x + 0.1,
            1.1,
            4.1,
            1.4,
            f"64 MB of L2, from which they read\nthe {rows} half of A, and all of B",
            "memory",
        ),
    ]
diagrams.plan("A GB300 under ownership", areas, 2.6)

# %% [markdown]
# Ownership decides *where* a panel is reused, and the order within a side decides *when*. The two
# are independent, which makes four combinations. (The article's "row-major" is `plain` here, and
# goes down the columns.)

# %%
grid = orders.Grid(rows=32, columns=32, split=(36, 40))
compared = [orders.plain, orders.pockets_8x8, orders.owned_plain, orders.owned_pockets_8x8]
l2.orders(grid, compared)

# %% [markdown]
# The sides need not be equal. The article met GPUs whose SMs split 76/76, 72/80 and 74/78, and the
# picture shows the second. So our step probes the GPU once, and shares the rows out in proportion.
# A GPU with no clear split gets the plain order.
#
# ## Does the theory explain the table?
#
# We can play each order through a simulated L2 of two sides. One explanation suggests itself for
# the pockets' loss. They come back to a panel later than the plain order does, and by then the
# tiles of C that were written meanwhile may have pushed it out. But [step 05](05_cache_hints.ipynb)
# told the cache to evict C first. So we run the simulation both ways.
#
# **Predict.** If C really does leave first, do the pockets still lose?


# %%
def megabytes(order, side, with_c):
    waves = waves_of(order(grid._replace(rows=side // 256, columns=side // 256)), grid.split[0])
    tile = Footprint.nvfp4(256, 256, side)
    traffic = simulate(waves, tile._replace(c=tile.c * with_c), 128 << 20, sides=2)
    return [round(traffic.dram / 2**20), round(traffic.crossed / 2**20)]


def traffic_table(side, shown):
    return Table(
        ["order", "C competes: from DRAM", "across", "C leaves first: from DRAM", "across"],
        [[o.__name__, *megabytes(o, side, True), *megabytes(o, side, False)] for o in shown],
        f"MB of A and B at {side}³, counted in the simulation. "
        f"The two hold {2 * side * side * 9 // 16 >> 20} MB.",
    )


traffic_table(8192, compared)

# %% [markdown]
# They do not. When C competes, the pockets read far more from DRAM, which would explain their loss.
# But the article's kernel has the hint, and with it they are exactly level with the plain order. So
# this is what we can and cannot explain.
#
# - **Ownership** sends a quarter less across the link, in either order, once C leaves first. That
#   fits its gain.
# - **The pockets' loss** appears only if the hint is imperfect, so that C stays in the cache for a
#   while. But in that case the simulation also puts the article's winner behind the plain order,
#   which is wrong.
# - **Why the article's code prefers owned pockets** to `owned_plain` at this shape does not appear
#   at all.
#
# No setting of our simulation gives the article's ranking. The differences are about 1%, and a real
# cache has sets and rules of eviction that are not published.
#
# At 16384³ the operands are more than twice the L2, and the textbook comes into its own:

# %%
traffic_table(16384, [*compared, orders.owned_pockets_8x4, orders.owned_hilbert])

# %% [markdown]
# Here the plain order collapses, with or without owners, and any compact order is several times
# better. (A Hilbert curve is a path that stays compact at every scale.) No order is best
# everywhere, so the step chooses one by the shape, as the article's code does:

# %%
source_of(orders.for_shape)

# %% [markdown]
# ## The change: a table of routes
#
# An order like that is awkward to compute from a tile's number, so we make it data. The host writes
# each pair's list of tiles, its *route*, into a table of a few kilobytes, with side 0's routes
# first. The only role that changes is the schedule, which now reads the next entry.

# %%
# The whole diff is long, so here are its gist and the part that every role runs.
print(*(line for line in step.diff().splitlines() if line[1:].startswith("schedule =")), sep="\n")
source_of(routes.Routed.first, routes.Routed.next, routes.Routed._tile)

# %% [markdown]
# How does a pair find a route of its own side? The obvious index is the SM's number. But nothing
# promises one cluster of CTAs on each pair of SMs. On a GPU that is shared or partitioned, two may
# land on the same pair in turn, and then one route would run twice and another never. So a cluster
# *claims* a route, with one atomic addition. That takes a trip to memory, so each cluster starts on
# a fixed first tile and claims while that runs.

# %%
source_of(routes.claim_route)

# %% [markdown]
# A wrong guess about the sides now costs speed, and never the result.
#
# One line of `_tile` looks useless: `smallest_in_warp` takes the minimum of 32 equal numbers. It is
# there because the instruction, `redux.sync`, leaves its result in a uniform register, of the kind
# that we met in [step 01](01_read_laneid.ipynb). It is the nearest that PTX has to a hint that a
# value is the same in all lanes. The article found that it tidies the SASS and hardly changes the
# speed.

# %%
evidence.sass_around(step, "CREDUX")

# %%
step.verify()

# %% [markdown]
# Every order runs in the same build, so trying another costs no compilation. On a GB300, give each
# variant a `name` and pass them to `ladder.bench` to see which wins where.

# %%
schedule = routes.Routed(per_shape={(600, 800, 96): orders.owned_hilbert})
step.but(schedule=schedule).verify(600, 800, 96)

# %% [markdown]
# ## The top of the article's ladder

# %%
show.bounds(before, step)

# %% [markdown]
# The model has no bound for the link between the sides, and DRAM is far from binding, so it cannot
# explain this step's gain either. What it does show is where we stand. The tensor cores are busy
# for little more than half of the time, and the longest bars are still those of the L2 and of the
# bytes in flight. To go much further, the SMs will have to read less.

# %%
show.throughput(step)

# %% [markdown]
# The article reports a lead of 4.7% over cuBLASLt at 8192³, by one of [four ways to
# measure](guides/benchmarking.ipynb), and behind it on some other shapes. **That lead was over the
# cuBLAS of its day**, which came with CUDA 13.1. NVIDIA has improved it since. In the benchmarks
# that [GEMM³](https://github.com/vincentzed/gemm3)
# publishes for a B300, cuBLAS 13.8 takes 131.9 µs at this shape and the article's last kernel
# 131.4, so they are level. GEMM³ itself takes 119.2, and [notebooks 30 to
# 33](30_wider_clusters.ipynb) follow its ideas.
#
# Would our kernel keep up with the article's? With no GPU to ask, we hold its main loop against
# that of NVIDIA's own K=96 example. In the SASS of one group, both have 8 MMAs and 36 copies of
# scales in about 250 instructions, and neither spills. But **our kernels have never run on a
# GB300**. If you have one, the plot above is news to us, and `ladder report` makes a record that
# you can send.
#
# ## What changes on Rubin
#
# CuTe DSL 4.9 already describes Blackwell's successor, Rubin (`sm_107a`), and three of its numbers
# bear on this ladder. Its NVFP4 MMA also comes with K=128, which is half a stage of codes and two
# whole atoms of scales, so the straddles of step 02 would go. Its TMEM has 576 columns, which hold
# two whole accumulators beside the scales, so they need not overlap as in step 03. And a CTA may
# have 327 KB of shared memory in place of 227, for deeper rings. An MMA can also keep B in a
# *collector* buffer for the next one, and take scales in a wider E5M3 format. We have no build for
# Rubin, and the emulator models none of this.
#
# ## Exercise: a wide product
#
# In a language model, A is a few thousand tokens and B is a large matrix of weights. Take 8 rows of
# tiles and 64 columns. Owning rows now saves little, because both sides still read all of B. Write
# an order that sends at most 70% as much across the link, in no more waves.
#
# An order takes a `Grid`, which is a named tuple of `rows`, `columns` and `split`. It returns one
# list of `(row, column)` for each cluster, side 0's first. The starter, `orders.owned`, owns rows
# and walks them in pockets.

# %%
from ladder.step09 import orders
from ladder.step09.exercise import check


def order(grid):
    return orders.owned(grid)


check(order)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Which operand is the large one now? It is that one's panels that should have a single owner.
#
# <details><summary>Hint 2</summary>
#
# You need no new order. Ask `orders.owned` about the transposed grid, which `grid._replace(...)`
# makes, and swap each answer back.
#
# <details><summary>Hint 3</summary>
#
# It takes two lines: [solutions/09.py](solutions/09.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [08 Fold the tail](08_fold_the_tail.ipynb) · [The map](README.md) · [10 A working SM120
# kernel](10_a_working_sm120_kernel.ipynb) →
#
# Or stay with this GPU, and go past the article: [30 Wider clusters](30_wider_clusters.ipynb).
