# %% [markdown]
# # 05 · Cache hints
#
# Every load and store passes through the L2, a cache of 128 MB that all the SMs share. A cache
# keeps what was touched last, on the bet that it will be touched again, and *evicts* something
# older to make room. For A and B that is a fine bet. At 8192³ there are 32 × 32 tiles, so every
# byte of them is read 32 times. For C it is a certain loss, since the kernel writes each byte once
# and never looks at it. And C is the largest of the three.

# %%
import ladder
from common.bench.l2_model import Footprint, simulate, waves_of
from common.display import stretches
from common.display.stretches import Stretch
from common.display.style import UNITS
from common.display.tables import Table
from ladder import evidence, show

before, step = ladder.load("step04"), ladder.load("step05")
operand, c = round(8192**2 * 9 / 16 / 2**20), 8192**2 * 2 // 2**20
wanted = [
    Stretch(0, operand, "A: read 32 times", UNITS["loads"]),
    Stretch(operand, 2 * operand, "B: read 32 times", UNITS["loads"]),
    Stretch(2 * operand, 2 * operand + c, "C: written once, and never read", UNITS["epilogue"]),
]
stretches.draw(
    "What passes through the L2 at 8192³", {"": wanted}, "MB", line=(128, "a GB300's L2")
)

# %% [markdown]
# ## The change
#
# The cache cannot know which is which, but we do. A store can say what it thinks of its own data to
# each level of cache, and the fifth optimisation of [the
# article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)
# adds two such *hints*.
#
# - **`L1::no_allocate`** says not to keep a line for this data in the SM's own L1 cache. That cache
#   is whatever shared memory leaves over, and we have left very little.
# - **`L2::evict_first`** cannot keep the data out of the L2, since every store goes through it. It
#   puts the line at the front of the queue to leave, ahead of any part of A or B.

# %%
step.diff()

# %%
step.verify()

# %% [markdown]
# ## Did they arrive?
#
# A hint cannot change a result, so no test of results would notice if the DSL or ptxas dropped it.
# We have to look. Here is a store in the PTX:

# %%
print(next(line.strip() for line in step.ptx.splitlines() if "st.global.L1" in line).split()[0])

# %% [markdown]
# And here are the stores in the SASS, where `NA` is *no allocate*, and `ENL2` (evict normally) has
# become `EFL2`:

# %%
evidence.sass_counts([before, step], "STG.E.ENL2.256", "STG.E.NA.EFL2.256")

# %% [markdown]
# ## What could it save?
#
# The emulator has no caches, but we have a small simulation of the L2, which plays the tiles' reads
# in the order of the kernel. We can let C compete with the operands as an equal, or let it vanish
# at once, which is the best that the hint could do. A GB300's L2 is really two halves, and each
# keeps its own copy of what it reads, so it holds less than its size suggests. [Step
# 09](09_l2_ownership.ipynb) is about that.
#
# **Predict.** Will the hint save most on small products, on large ones, or somewhere between?


# %%
def operands_from_dram(side, with_c):
    routes = step.roles.schedule.routes(side // 256, side // 256, clusters=76)
    tile = Footprint.nvfp4(256, 256, side)
    traffic = simulate(waves_of(routes, 38), tile._replace(c=tile.c * with_c), 128 << 20, sides=2)
    return round(traffic.dram / 2**20)


Table(
    ["M = N = K", "A and B hold", "C competes", "C leaves first"],
    [
        [s, 2 * s * s * 9 // 16 >> 20, operands_from_dram(s, True), operands_from_dram(s, False)]
        for s in range(7168, 12289, 1024)
    ],
    "MB of A and B read from DRAM, counted in the simulation.",
)

# %% [markdown]
# Between. The hint matters in a narrow range of sizes, where the operands that are in use would
# just fit, were it not for C. Below that range everything fits, and above it nothing does.
#
# At 8192³ the simulation finds nothing to save, and yet the article measures a gain of 1.2% there.
# Its real cache may be tighter than this ideal one, or the L1's hint may do the work. The article
# added both hints at once, so we cannot tell which.

# %%
show.bounds(before, step)

# %% [markdown]
# No bound moves. DRAM is far from binding at this shape, and the model knows nothing of the L1, so
# it cannot explain this step's gain.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: the same hint on a narrower store
#
# ptxas accepts `.L2::evict_first` on a store only at 256 bits, so Hopper cannot write it that way.
# There the priority travels in a 64-bit value called a *policy*. The instruction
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
# <details><summary>Hint 1</summary>
#
# Make the policy once, before the loop. `dsl.ptx(text, out=dsl.Int64)` returns whatever the
# instruction writes to `$out`.
#
# <details><summary>Hint 2</summary>
#
# Any other `$name` in the text takes the keyword argument of that name. So the store ends in
# `[$at], $words, $policy;` and the call gains `policy=policy`.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/05.py](solutions/05.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [04 256-bit stores](04_wide_stores.ipynb) · [The map](README.md) · [06 An exact block
# size](06_exact_block_size.ipynb) →
