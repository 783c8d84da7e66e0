# %% [markdown]
# # 23 · Agree on an order
#
# In [step 22](22_expand_only_b.ipynb) the four threads that share a row of A all read the same 16
# bytes, and each fishes single bytes out of them. That takes 24 instructions for 8 values, where
# [step 20](20_decode_in_the_main_loop.ipynb), which decoded a whole word at once, needed 15. We
# paid the difference to keep B in its natural order along K.
#
# But nobody else ever sees the expanded B. A dot product does not care in what order its terms
# come, as long as both operands use the same one. So the pass may write B in whichever order makes
# A cheapest to decode.

# %%
import ladder
from common.display import diagrams
from common.display.style import SERIES
from ladder import show
from ladder.hopper import figures

before, step = ladder.load("step22"), ladder.load("step23")

# %% [markdown]
# ## Which order?
#
# An MMA takes each 8 values along K as one pair from each of a row's four threads. Let thread `t`
# decode all of word `t`, which holds the values 8t to 8t + 7. It gets them as the pairs (0, 4), (1,
# 5), (2, 6) and (3, 7), since those codes lie 16 bits apart already.
#
# **Predict.** If each thread hands over its first pair, which eight values of the row does the MMA
# see first? B must have those in its first eight places.

# %%
order = [8 * word + pair + side for pair in range(4) for word in range(4) for side in (0, 4)]
diagrams.grid(
    "Where each of a row's first 32 values lies",
    [[k // 8 for k in range(32)], [k // 8 for k in order]],
    [list(range(32)), order],
    across="place",
    rows=["A, packed", "B, expanded"],
    key={f"in A, decoded by thread {t}": SERIES[t] for t in range(4)},
    height=1.8,
)

# %% [markdown]
# The fiddly work has not vanished. It has moved into [the pass](../ladder/step23/operands.py),
# which does it once for each value, and not once for each tile. The main loop is step 22's, with
# another way to read and to decode:

# %%
step.diff("multiply")

# %%
step.verify()

# %% [markdown]
# ## What the consumers are spared

# %%
for each in (before, step):
    by_site = each.count(256, 256, 512).by_site["instructions"].items()
    in_loop = sum(n for site, n in by_site if (site.file or "").endswith("main_loop.py"))
    print(f"{each.name}: {in_loop / 16 / 8:.0f} PTX instructions a warp for each stage of 64")

# %% [markdown]
# **Predict.** The main loop has lost three tenths of its instructions. The tensor cores take 1,024
# cycles over a stage. Each of an SM's four schedulers can issue one instruction a cycle, and serves
# two of these warps. How much faster will the kernel be?

# %%
show.throughput(step)

# %% [markdown]
# On our H100 it gains under 1%. Two warps' instructions fitted into a stage's 1,024 cycles several
# times over, and shortening a bar that is not the longest gains little:

# %%
show.bounds(before, step)

# %% [markdown]
# We can test that explanation. With a tile half as wide, each MMA takes half as long and the
# decoding stays the same. If the wide MMA was hiding it, the order should now matter.

# %%
figures.bars("narrow", marked="step23 256×128")

# %% [markdown]
# It does: step 23 is now 17% faster than step 22. [Step 25](25_swap_the_operands.ipynb) will need
# such narrow tiles, which is why this step stays in the ladder.
#
# Little else is left inside the GEMM, even for a cleverer epilogue, whose TMA stores already drain
# during the next tile. At 8192³ Nsight Compute finds the tensor cores busy for 94% of the launch,
# where the partly filled last wave allows 97%.
#
# ## Exercise: be the pass
#
# Write the shuffle in torch. The checker puts your matrix where the pass would have put its own,
# and runs the compiled GEMM on it.

# %%
import torch

from ladder.step23.exercise import check


def shuffle(b):
    """`b` is a float tensor [rows, K], and K is a multiple of 32."""
    return b


check(shuffle)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Try yours on `torch.arange(32.0)[None]`. It should give the lower row of the first picture.
#
# <details><summary>Hint 2</summary>
#
# Within a group of 32, value k is in word `k // 8`, on side `k // 4 % 2` of pair `k % 4`. So
# `b.view(rows, -1, 4, 2, 4)` has the axes row, group, word, side and pair.
#
# <details><summary>Hint 3</summary>
#
# In B, the pair changes slowest, then the word, then the side. That is one `permute`.
#
# <details><summary>Hint 4</summary>
#
# Ours is in [solutions/23.py](solutions/23.py).
#
# </details>
# </details>
# </details>
# </details>
#
# ---
#
# ← [22 Expand only B](22_expand_only_b.ipynb) · [The map](README.md) ·
# [24 Hide the pass](24_hide_the_pass.ipynb) →
