# %% [markdown]
# # 23 · Agree on an order
#
# In [step 22](22_expand_only_b.ipynb) the four threads that share a row of A all read the same 16
# bytes, and each fishes single bytes out of them. That takes 24 instructions for 8 values, where
# [step 20](20_decode_in_the_main_loop.ipynb) needed 15. We paid the difference to keep B in its
# natural order along K.
#
# But nobody else ever sees the expanded B. A dot product does not care in what order its terms
# come, so the pass may write B in whichever order suits A.

# %%
import ladder
from common.display import diagrams
from ladder import show
from ladder.hopper import figures

before, step = ladder.load("step22"), ladder.load("step23")

order = [8 * word + pair + side for pair in range(4) for word in range(4) for side in (0, 4)]
diagrams.grid(
    "32 values of a row, coloured by the thread that decodes them in A",
    [[k // 8 for k in range(32)], [k // 8 for k in order]],
    [list(range(32)), order],
    across="place",
    rows=["A, packed", "B, expanded"],
    height=1.8,
)

# %% [markdown]
# An MMA takes each 8 values along K as one pair from each thread. A thread that decodes a whole
# word gets the pairs (0, 4), (1, 5), (2, 6) and (3, 7), since those lie 16 bits apart already. Lay
# the four threads' pairs side by side and you have the lower row.
#
# The fiddly work has not vanished. It has moved into the pass, which waits on memory and has
# instructions to spare.

# %%
step.source("operands", "multiply")

# %%
step.verify()

# %% [markdown]
# ## What the consumers are spared

# %%
for each in (before, step):
    by_site = each.count(256, 256, 512).by_site["instructions"].items()
    in_loop = sum(n for site, n in by_site if (site.file or "").endswith("main_loop.py"))
    print(f"{each.name}: {in_loop / 16 / 8:.0f} PTX instructions a warp for each stage of 64")

# %%
show.throughput(step)

# %% [markdown]
# That is a thin reward, because an MMA 256 columns wide already hid nearly all the decoding. Halve
# the width, and each decoded value has half as much work to hide behind. Then the order matters,
# and [step 25](25_swap_the_operands.ipynb) will need such tiles.

# %%
figures.bars("narrow", marked="step23 256×128")

# %% [markdown]
# ## Two of the GB300's tricks, tried here
#
# The GB300 ladder gains by telling ptxas what is uniform, and by keeping C out of the L2. Every
# Hopper step has had the first from the start, so one variant below takes it away. The other adds
# the second. Both are one-line edits of this step's PTX.

# %%
figures.bars("small-steps", marked="step23")

# %% [markdown]
# Neither is worth one per cent. On a GB300 a single lane must keep far faster tensor cores fed, so
# each of its instructions counts. Here they take a thousand cycles over a stage.
#
# Nor is much left for a cleverer epilogue, whose TMA stores already drain during the next tile. At
# 8192³ Nsight Compute finds the tensor cores busy for 94% of the launch, where the partly filled
# last wave allows 97%.
#
# ## Exercise: be the pass
#
# Write the shuffle in torch. The checker puts your matrix where the pass would have put its own,
# and runs the compiled GEMM on it.

# %%
from ladder.step23.exercise import check


def shuffle(b):
    """`b` is a float tensor [rows, K], and K is a multiple of 32."""
    return b


check(shuffle)

# %% [markdown]
# A `view` and a `permute` are enough: see [solutions/23.py](solutions/23.py).
