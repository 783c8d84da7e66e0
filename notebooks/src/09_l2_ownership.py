# %% [markdown]
# # 09 · L2 ownership
#
# Little is left to do inside an SM. What remains is between them: *which* tiles run at the same
# time, and *where*. Tile (m, n) reads panel m of A and panel n of B, so at 8192³ each panel is
# wanted by 32 tiles, and the L2 decides how many of those reads go further.
#
# The textbook move is to run compact *pockets* of tiles together, since a block of 8×8 needs only
# 16 panels. The article tried it, and a Hilbert curve too, and both **lost** to plain row-major
# order:

# %%
import ladder
from common.bench import published
from common.bench.l2_model import Footprint, simulate, waves_of
from common.display.source import source_of
from common.display.tables import Table
from ladder import evidence, show
from ladder.show import l2
from ladder.step09 import orders, routes

step = ladder.load("step09")
figures = published.load("gb300")
speeds = [[order, f"{speed:.3f}"] for order, speed in figures["tile_orders"].items()]
Table(["order", figures["unit"]], speeds, published.provenance(figures))

# %% [markdown]
# ## Two caches
#
# The textbook assumes one cache. A GB300 is two dies, each with half of the SMs and half of the L2,
# and a panel that is read from both sides ends up stored on both.
# [The guide to the L2's two sides](guides/l2_sides.ipynb) measures this. A schedule that ignores it
# scatters every panel's readers over both sides, so each half must hold everything.
#
# **Ownership** gives each row of tiles to one side. That row's panel of A is then wanted on one
# side only, and inside each side the pockets keep its uses close together. B is still read by
# everyone.

# %%
grid = orders.Grid(rows=32, columns=32, split=(36, 40))
l2.orders(grid, orders.ORDERS)

# %% [markdown]
# The sides need not be equal. The article met GPUs that split 76/76, 72/80 and 74/78, so rows are
# shared out in proportion, and never so as to add a wave. A GPU with no clear split gets row-major.

# %%
source_of(orders.owned)

# %% [markdown]
# Now run each order through a simulated L2 of two 64 MB sides, with C passing through it too.


# %%
def megabytes(order, side):
    waves = waves_of(order(grid._replace(rows=side // 256, columns=side // 256)), grid.split[0])
    traffic = simulate(waves, Footprint.nvfp4(256, 256, side), 128 << 20, sides=2)
    return [round(traffic.dram / 2**20), round(traffic.crossed / 2**20)]


Table(
    ["order", "8192³: from DRAM", "across", "16384³: from DRAM", "across"],
    [[o.__name__, *megabytes(o, 8192), *megabytes(o, 16384)] for o in orders.ORDERS],
    "MB of A and B, counted in the simulation. At 8192³ the two hold 72 MB.",
)

# %% [markdown]
# At 8192³ the simulation ranks them as the article measured them. Row-major is already good, since
# all of B just fits in a side and each panel of A is used up in one go. Pockets come back to A's
# panels after C has pushed them out. Ownership halves what a side must keep of A, and sends the
# least across.
#
# At 16384³ nothing fits, row-major collapses, and a Hilbert curve reads the least from DRAM. No
# order is best everywhere, so the order is data and not code.
#
# ## A table of routes
#
# The host writes each cluster's tiles into a table: side 0's routes first, then side 1's. How does
# a cluster find its route? The obvious index is the SM's number, but nothing promises one cluster
# on each pair of SMs. On a GPU that is shared or partitioned, two may land on the same pair in
# turn, and one route would run twice and another never. So a cluster *claims* a route with one
# atomic:

# %%
source_of(routes.claim_route)

# %% [markdown]
# A wrong guess about the sides now costs speed, and never the result. After that, a role just reads
# the next entry of its route.

# %%
source_of(routes.Routed.first, routes.Routed.next, routes.Routed._tile)

# %% [markdown]
# `redux.sync` takes the minimum of 32 equal numbers, which is useless, except that its result
# arrives in a uniform register. It is the nearest that PTX has to a hint that a value is the same
# in all lanes.

# %%
evidence.sass_around(step, "CREDUX", before=1)

# %%
step.verify()

# %% [markdown]
# Every order runs in the same build, and each shape can have its own. On a GB300, give each variant
# a `name` and pass them to `ladder.bench` with `ladder.benchmark.SWEEP` to see which wins where.

# %%
schedule = routes.Routed(orders.owned, per_shape={(600, 800, 96): orders.hilbert})
step.but(schedule=schedule).verify(600, 800, 96)

# %% [markdown]
# ## The top of the ladder
#
# Would this kernel be competitive? With no GPU to ask, we hold its main loop against that of
# NVIDIA's own K=96 example. Counted in the SASS of one group, both have 8 MMAs and 36 scale copies,
# and neither spills. Ours has 298 instructions to their 254, to be issued in the 1024 cycles that
# the MMAs take. It has 49 `R2UR`s to their 58, and 56 registers to their 66.
#
# The article ends 4.7% ahead of cuBLASLt, by one of
# [four ways to measure](guides/benchmarking.ipynb), and behind it on some other shapes. **Our
# kernels have never run on a GB300**, so if you have one, the plot below is news to us:
# `ladder report` makes a record that you can send.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: a wide product
#
# In a language model, A is a few thousand tokens and B is a large matrix of weights. Take 8 rows of
# tiles and 64 columns. Owning rows now saves little, because both sides still read all of B. Write
# an order that sends at most 70% as much across. It takes a `Grid` and returns one list of
# `(row, column)` for each cluster, side 0's first.

# %%
from ladder.step09.exercise import check


def order(grid):
    return orders.owned(grid)


check(order)

# %% [markdown]
# It takes two lines: [solutions/09.py](solutions/09.py).
