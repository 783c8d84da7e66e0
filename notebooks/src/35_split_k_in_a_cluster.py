# %% [markdown]
# # 35 · Split K in a cluster
#
# [Step 34](34_one_narrow_cta.ipynb) launches one CTA for each 128 rows of weights. A layer with
# 4096 rows gets 32 CTAs, so 116 of a B200's 148 SMs stand idle, and so does their shared memory.
# The MMA cannot be shorter, and the only dimension left to share out is K. This is *split-K*:
# several CTAs compute the same tile, each over its own stretch of K, and their sums are added.
#
# gau-nernst's [gpu-mode-kernels](https://github.com/gau-nernst/gpu-mode-kernels) has timed several
# ways to add them on a B200. Atomic additions were the fastest, but they leave C in FP32, and its
# last bits depend on which CTA came first. A second kernel lost more than the split had gained, and
# its clusters added a little faster through global memory than through shared memory. But that
# needs a workspace. We take the way of [FlashInfer](https://github.com/flashinfer-ai/flashinfer)'s
# low-latency GEMM and of [step 26](26_split_k.ipynb): the CTAs form a cluster, and add up in its
# shared memory. This step has never run on a GB300 or a B200.

# %%
import torch

import ladder
from common.display import diagrams
from common.display.diagrams import Box
from common.display.source import source_of
from ladder import show
from ladder.thin import evidence
from ladder.thin.split import SplitK

before, step = ladder.load("step34"), ladder.load("step35")

diagrams.flow(
    "A cluster of two computes one tile",
    {
        "k0": Box("global memory", 0, "first half of K", "memory"),
        "k1": Box("global memory", 1, "second half of K", "memory"),
        "t0": Box("TMEM", 0, "rank 0's sums,\na token to a column", "tensor cores"),
        "t1": Box("TMEM", 1, "rank 1's sums,\na token to a column", "tensor cores"),
        "s0": Box("shared memory", 0, "rank 0's sums,\na token to a row", "memory"),
        "s1": Box("shared memory", 1, "rank 1's sums,\na token to a row", "memory"),
        "c0": Box("C", 0, "rank 0 stores\nthe even tokens", "epilogue"),
        "c1": Box("C", 1, "rank 1 stores\nthe odd tokens", "epilogue"),
    },
    [
        ("k0", "t0", "main loop"),
        ("k1", "t1", "main loop"),
        ("t0", "s0", ""),
        ("t1", "s1", ""),
        ("s0", "c0", "add"),
        ("s0", "c1", ""),
        ("s1", "c0", ""),
        ("s1", "c1", ""),
    ],
)

# %% [markdown]
# ## The change
#
# The main loop never learns of the split. The host hands it a shorter K, and the loader adds an
# offset that depends on the CTA's *rank*, which is its number within the cluster. This code is
# shared with [step 19](19_split_k.ipynb), on the other kind of Blackwell.

# %%
source_of(step.roles.load_stage)

# %% [markdown]
# No CTA can read another's TMEM, but step 34 already moves its sums to shared memory. Now the
# cluster meets, and each token has one *owner*, a warp that reads that row from every rank and
# stores the total. They meet once more, since no CTA may exit while another still reads it.

# %%
step.diff("store")

# %%
step.verify()

# %% [markdown]
# ## SMs at work
#
# A split seldom divides the SMs evenly. With 56 tiles, a split in two leaves 36 SMs idle, and a
# split in three leaves 20 CTAs for a second wave. So up to 32 tokens this step halves its ring, and
# two CTAs then fit on an SM, each with half of its TMEM. Wider tiles need the whole ring.

# %%
source_of(SplitK.choose)

# %%
shapes = [(16, 4096, 14336), (16, 7168, 16384), (128, 4096, 7168), (128, 7168, 16384)]
evidence.grids([before, step], shapes, sm_count=148)

# %% [markdown]
# ## What the adding costs
#
# **Predict.** Three CTAs share the tile below. Which of these grow: the bytes loaded, the
# multiply-adds, the sectors of C that are written, or the passes through shared memory?

# %%
from ladder.evidence import emulated_counts

counters = ("tma_load_bytes", "mma_macs", "global_store_sectors", "shared_wavefronts")
emulated_counts([before, step], (32, 128, 3072), *counters)

# %% [markdown]
# Only the last. Each weight is still read once, and each further CTA writes one tile of FP32 sums,
# which is read once. That is little traffic, but nothing overlaps it, and the cluster meets twice.
# On our H100, step 26 loses about 2 µs to its split, and the model charges a Blackwell the same.
#
# An owner adds in the order of the ranks, whoever finished first. So the emulator's seed, which
# changes who gets ahead, cannot change a bit of C:

# %%
generator = torch.Generator().manual_seed(0)
a, b = (ladder.quantize(torch.randn(rows, 3072, generator=generator)) for rows in (32, 128))
first, *others = (step(a, b, seed=seed, races=False) for seed in range(3))
print("Equal under three seeds:", all(torch.equal(first, other) for other in others))

# %% [markdown]
# ## How fast?

# %%
show.bounds(before, step, gpu="B200")

# %%
show.throughput(step)

# %% [markdown]
# The published kernels are not dependent launches, so compare them with our figures in brackets.
# Our model is mostly [too optimistic on a B200](../docs/limits.md#on-blackwell), so this does not
# show that we have passed them. Where K is short, there is too little to gain from a split.
# `ladder.gemm` weighs this for you, and `ladder.best_step` says what it chose:

# %%
for shape in [(128, 4096, 7168), (128, 7168, 2048), (4096, 8192, 8192)]:
    print(shape, ladder.best_step(shape, "B200").name)

# %% [markdown]
# ## Exercise: make the clusters fit
#
# A cluster must sit within one *GPC*, which is a group of SMs, and GPCs come in odd sizes. A
# cluster that finds no room waits for a second wave. On a GPU the step asks the driver how many
# fit. Work it out yourself: `gpcs` lists the SMs of each GPC, and an SM holds one CTA. Return the
# largest split, up to 8, at which all the tiles run at once.

# %%
from ladder.step35.exercise import check


def choose(tiles, gpcs):
    return min(8, sum(gpcs) // tiles)


check(choose)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# How many clusters of three fit in a GPC of 20 SMs, and what becomes of the rest?
#
# <details><summary>Hint 2</summary>
#
# Add up `sms // split` over the GPCs, and compare that with `tiles`.
#
# <details><summary>Hint 3</summary>
#
# Compare yours with [solutions/35.py](solutions/35.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [34 One narrow CTA](34_one_narrow_cta.ipynb) · [The map](README.md) ·
# [Write your own step](guides/own_step.ipynb) →
