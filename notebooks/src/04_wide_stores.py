# %% [markdown]
# # 04 · 256-bit stores
#
# At 8192³ the kernel writes 128 MB of C, which is more than A and B together, and step03 writes it
# in a wasteful way.
#
# ## Sectors
#
# Global memory does not move single bytes. It moves aligned *sectors* of 32 bytes. When a warp
# executes a store, the hardware gathers the addresses of its 32 lanes and sends one piece to the L2
# for each sector that any of them touches. The usual advice is to have neighbouring lanes write
# neighbouring addresses, so that their bytes merge into whole sectors. That is called *coalescing*.
#
# Our drain cannot follow that advice. TMEM hands each thread one *row* of the tile, so the 32 lanes
# of a store are in 32 different rows of C, kilobytes apart, and nothing merges. Each lane stores 16
# bytes, which until Blackwell was the most that one instruction could.
#
# **Predict.** A tile of C is 256 × 256 values in FP16, or 4,096 sectors. How many sectors do
# step03's stores send for it?

# %%
import ladder
from common.display import stretches
from common.display.style import UNITS
from ladder import evidence, show

before, step = ladder.load("step03"), ladder.load("step04")
rows = {
    "step03: 128 bits": stretches.tiled(64, 16, "store {}", UNITS["epilogue"]),
    "memory": stretches.tiled(64, 32, "sector {}", UNITS["memory"]),
    "step04: 256 bits": stretches.tiled(64, 32, "store {}", UNITS["epilogue"]),
}
stretches.draw("One lane's share of a band: 32 values of its row", rows, "byte", range(0, 65, 16))

# %% [markdown]
# Twice as many. Each store fills half a sector, and the next store makes a second trip for the
# other half.
#
# ## The change
#
# Blackwell adds a store of eight registers, `st.global.v8.b32`. That is 256 bits, or one whole
# sector for each lane, with no help from its neighbours. CUDA's widest vector used to be `int4`, so
# [the article](https://cudaforfun.substack.com/p/outperforming-cublas-on-nvfp4)
# jokingly calls this step "int8". No 8-bit integers are involved.

# %%
step.diff()

# %% [markdown]
# The address must be a multiple of 32. The host sees to that by padding C's rows to a multiple of
# 16 values, which also means that a store is either wholly inside a row or wholly outside. `verify`
# runs with guard bytes around C, and with an N that is no multiple of 16.

# %%
step.verify()

# %% [markdown]
# ## Half the instructions, half the sectors

# %%
evidence.emulated_counts(
    [before, step], (256, 256, 768), "global_store_instructions", "global_store_sectors"
)

# %% [markdown]
# Each sector is now sent once. That count is of PTX, so it is worth checking that the width has
# survived ptxas. `STG` is a store to global memory:

# %%
evidence.sass_counts([before, step], "STG.E.128", "STG.E.ENL2.256")

# %% [markdown]
# ## Why should it matter?
#
# In the article this step gains 7.5%, and it is the one on which the kernel passes cuBLASLt. That
# ought to surprise you. We have only just hidden the drain behind the next tile's MMAs, so why
# would a faster drain help at all?
#
# The article does not say, and we have no GB300 to ask. There are two candidates.
#
# - Part of the drain is not hidden. The first band's stores come before the release, and the last
#   tile's drain has nothing to hide behind.
# - Hidden is not the same as free. The stores travel between the SM and the L2 while the next
#   tile's loads do, and [step 02](02_wider_stages.ipynb) showed that any delay to those loads slows
#   the kernel down.
#
# The first cannot be the whole story. Hiding six bands of eight was worth 2.2% in [step
# 03](03_two_accumulators.ipynb), so halving what is left can hardly be worth 7.5%. That points to
# the second, but it is an inference and not a measurement.

# %%
show.bounds(before, step)

# %% [markdown]
# Our model allows for both, roughly. The overhead shrinks, at a rate of stores that was fitted to
# the article's figures, and the estimate also charges each sector of C to the L2. It finds less
# than half of the published gain, and cannot explain the rest.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: whole sectors with narrow stores
#
# Older GPUs stop at 16 bytes a lane, and can still fill sectors if two lanes cooperate. Make lanes
# 2i and 2i+1 trade halves, so that one store writes a whole sector of row 2i, and the next store
# one of row 2i+1.
#
# `pairs` holds 16 words, of two FP16 values each, which belong in `row` from `column` on.
# `place_in_c(cta, row, column, first)` gives the address of word number `first`, and whether it is
# inside C. The cell defines two tools. `from_neighbour` waits for all 32 lanes, so call it outside
# any `if`.

# %%
from common.device import dsl, memory, thread
from ladder.step00.output import place_in_c
from ladder.step04.exercise import check


def from_neighbour(words):
    """Lanes 2i and 2i + 1 each get the other's words."""
    shuffle = "shfl.sync.bfly.b32 $out, $word, 1, 31, 0xffffffff;"
    return [dsl.ptx(shuffle, out=dsl.Int32, word=word) for word in words]


def choose(condition, these, those):
    """`these if condition else those`, for a condition that differs from lane to lane."""
    return [dsl.Int32(dsl.select_(condition, a, b)) for a, b in zip(these, those, strict=True)]


@dsl.jit
def store(cta, row, column, pairs):
    for first in dsl.range_constexpr(0, len(pairs), 4):
        address, inside = place_in_c(cta, row, column, first)
        if inside:
            memory.store_global_16_bytes(address, pairs[first : first + 4])


check(store)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Take eight words at a time, as `left` and `right`. The even lane should end up with the left
# halves of both rows, and the odd lane with the right halves. So each keeps one of its own and
# gives the other away.
#
# <details><summary>Hint 2</summary>
#
# With `odd = thread.lane() & 1`, a lane gives away `choose(odd == 1, left, right)`. It then stores
# twice, to rows `row - odd` and `row - odd + 1`, both at `column + 8 * odd`.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/04.py](solutions/04.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [03 Two accumulators](03_two_accumulators.ipynb) · [The map](README.md) · [05 Cache
# hints](05_cache_hints.ipynb) →
