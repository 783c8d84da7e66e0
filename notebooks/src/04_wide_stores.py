# %% [markdown]
# # 04 · 256-bit stores
#
# With two accumulators, the drain's time is hidden, so it is surprising that its stores matter.
# They do, because they share the road to the L2 with the loads that feed the tensor cores. At 8192³
# the kernel writes 128 MB of C, and step03 writes it in the worst way.
#
# TMEM hands each thread one *row* of the tile. So the 32 lanes of a store are in 32 different rows,
# kilobytes apart, and nothing can be merged between them. Memory moves in *sectors* of 32 bytes. A
# lane's 16-byte store fills half of one, and its next store makes a second trip for the other half.

# %%
import numpy as np

import ladder
from common.display import diagrams
from ladder import evidence, show

before, step = ladder.load("step03"), ladder.load("step04")
which = np.array([[0, 1, 2, 3]] * 3 + [[-1] * 4] + [[0, 0, 1, 1]] * 3)
diagrams.grid(
    "One band is 64 bytes of each row: two sectors",
    which,
    np.where(which < 0, "", np.char.add("store ", (which + 1).astype(str))),
    across="16-byte piece. Pieces 0 and 1 are one sector, 2 and 3 the next",
    rows=[
        f"{bits} bits, lane {lane}" if bits else ""
        for bits, lane in zip([128] * 3 + [0] + [256] * 3, [0, 1, 2, 0, 0, 1, 2], strict=True)
    ],
)

# %% [markdown]
# Blackwell adds a store of eight registers, `st.global.v8.b32`, which is one whole sector for each
# lane. CUDA's widest vector used to be `int4`, so the article calls this step "int8". No 8-bit
# integers are involved.

# %%
step.diff()

# %% [markdown]
# The address must be a multiple of 32. The host sees to that by padding C's rows to 16 values,
# which also means that a store is either wholly inside C or wholly outside. `verify` runs with
# guard bytes around C, and with an N that is no multiple of 16.

# %%
step.verify()

# %% [markdown]
# ## Half the instructions, half the sectors

# %%
evidence.emulated_counts(
    [before, step], (256, 256, 768), "global_store_instructions", "global_store_sectors"
)

# %% [markdown]
# A tile is 131,072 bytes, or 4,096 sectors, so each is now touched once. And ptxas has kept the
# width, which is always worth checking:

# %%
evidence.sass_counts([before, step], "STG.E.128", "STG.E.ENL2.256")

# %% [markdown]
# In the article this is the rung on which the kernel passes cuBLASLt, with a gain of 7.5%.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: whole sectors with narrow stores
#
# Older GPUs stop at 16 bytes a lane, and can still fill sectors if two lanes cooperate. Make lanes
# 2i and 2i+1 trade halves, so that one store writes a whole sector of row 2i and the next store one
# of row 2i+1. You will want:
#
# - `dsl.ptx("shfl.sync.bfly.b32 $out, $word, 1, 31, 0xffffffff;", out=dsl.Int32, word=word)`, which
#   gives your neighbour's `word`. All lanes must reach it, so put `thread.sync_warp()` after an
#   `if`.
# - `dsl.Int32(dsl.select_(condition, a, b))`, since `a if condition else b` runs while compiling.
#
# `pairs` holds 16 words, and a lane is odd if `thread.lane() & 1`.

# %%
from common.device import dsl, memory
from ladder.step00.output import place_in_c
from ladder.step04.exercise import check


@dsl.jit
def store(cta, row, column, pairs):
    for first in dsl.range_constexpr(0, len(pairs), 4):
        address, inside = place_in_c(cta, row, column, first)
        if inside:
            memory.store_global_16_bytes(address, pairs[first : first + 4])


check(store)

# %% [markdown]
# One way to do it is in [solutions/04.py](solutions/04.py).
