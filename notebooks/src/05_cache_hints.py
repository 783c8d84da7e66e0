# %% [markdown]
# # 05 · Cache hints
#
# A cache keeps what was touched last, on the bet that it will be touched again. For A and B that is
# a fine bet: at 8192³ every byte of them is read 32 times. For C it is a certain loss, since the
# kernel writes each byte once and never looks at it. And C is the largest of the three.

# %%
import ladder
from common.bench.l2_model import Footprint, simulate, waves_of
from common.display import stretches
from common.display.stretches import Stretch
from common.display.style import GREY
from common.display.tables import Table
from ladder import evidence, show
from ladder.step09 import orders

before, step = ladder.load("step04"), ladder.load("step05")
operand, c = round(8192**2 * 9 / 16 / 2**20), 8192**2 * 2 // 2**20
wanted = [
    Stretch(0, operand, "A: read 32 times"),
    Stretch(operand, 2 * operand, "B: read 32 times"),
    Stretch(2 * operand, 2 * operand + c, "C: written once", GREY),
]
stretches.draw(
    "What passes through the L2 at 8192³", {"": wanted}, "MB", line=(128, "a GB300's L2")
)

# %% [markdown]
# A store can say what it thinks of its own data, to each level of cache.
#
# - **`L1::no_allocate`**: do not keep a line for this in the L1. That cache is whatever shared
#   memory leaves over, and we have left very little.
# - **`L2::evict_first`**: every store goes through the L2, so this cannot keep it out. It puts the
#   line at the front of the queue to leave, ahead of any part of A or B.
#
# They are hints, so they cannot change a result.

# %%
step.diff()

# %%
step.verify()

# %% [markdown]
# ## Did they arrive?
#
# That they cannot change a result also means that no test of results would notice if they were
# dropped. So look. In the PTX:

# %%
next(line.strip() for line in step.ptx.splitlines() if "st.global" in line)

# %% [markdown]
# And in the SASS, where `NA` is *no allocate*, and `ENL2` (evict normally) has become `EFL2`:

# %%
evidence.sass_counts([before, step], "STG.E.ENL2.256", "STG.E.NA.EFL2.256")

# %% [markdown]
# ## What could it save?
#
# The emulator has no caches, but we have a small simulation of one. Let C either compete with the
# operands as an equal, or vanish at once, which is the best that the hint could do. Each half of
# this L2 keeps its own copy of what it reads, as [the guide](guides/l2_sides.ipynb) explains, so it
# holds less than its size suggests.


# %%
def operands_from_dram(side, with_c):
    waves = waves_of(orders.row_major(orders.Grid(side // 256, side // 256, (38, 38))), 38)
    tile = Footprint.nvfp4(256, 256, side)
    return round(simulate(waves, tile._replace(c=tile.c * with_c), 128 << 20, 2).dram / 2**20)


Table(
    ["M = N = K", "C competes", "C leaves first"],
    [
        [s, operands_from_dram(s, True), operands_from_dram(s, False)]
        for s in range(7168, 11265, 1024)
    ],
    "MB of A and B read from DRAM, counted in the simulation.",
)

# %% [markdown]
# The hint matters in a narrow range of sizes: where the operands that are in use would just fit,
# were it not for C. Below it everything fits, and above it nothing does. The article finds 1.2%
# already at 8192³, so its real cache is tighter than this ideal one, or the L1's hint does the
# work.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: the same hint on a narrower store
#
# ptxas accepts `.L2::evict_first` on a store only at 256 bits, so Hopper cannot write it that way.
# There the priority travels in a 64-bit *policy*.
# `createpolicy.fractional.L2::evict_first.b64 $out;` makes one, and a store with `.L2::cache_hint`
# before its `.v4.b32` takes it as a third operand. Give these 16-byte stores such a policy.

# %%
from common.device import dsl
from ladder.step00.output import place_in_c
from ladder.step05.exercise import check


@dsl.jit
def store(cta, row, column, pairs):
    for first in dsl.range_constexpr(0, len(pairs), 4):
        address, inside = place_in_c(cta, row, column, first)
        if inside:
            dsl.ptx("st.global.v4.b32 [$at], $words;", at=address, words=pairs[first : first + 4])


check(store)

# %% [markdown]
# Compare yours with [solutions/05.py](solutions/05.py).
