# %% [markdown]
# # 33 · Start sooner
#
# At 4096³ the whole product takes about 22 µs, and each pair computes only four tiles. A
# microsecond before the first MMA is then 5% of the time, and so is a third of one between each
# tile and the next. The last idea of [GEMM³](https://github.com/vincentzed/gemm3) shortens both of
# those waits. After that, we let each shape choose its own settings.
#
# ## Before the first load
#
# A kernel starts with two waits, one after the other. First every CTA makes its barriers and waits
# for the rest of its cluster, since a load may signal a barrier in any of them. Only then do the
# first loads set out, and with a cold cache they go all the way to DRAM.
#
# A *prefetch* brings a box into the L2 and no further. It writes no shared memory and signals no
# barrier, so it need not wait for anybody.

# %%
import ladder
from common.display import stretches
from common.display.source import source_of
from common.display.stretches import Stretch
from common.display.style import UNITS
from common.display.tables import Table
from ladder import show
from ladder.step33 import order, settings, start

before, step = ladder.load("step32"), ladder.load("step33")
idle, memory, loads, mmas = (UNITS[unit] for unit in ("idle", "memory", "loads", "tensor cores"))
rows = {
    "step32": [
        Stretch(0, 3, "barriers", idle),
        Stretch(3, 7, "DRAM to L2", memory),
        Stretch(7, 9, "L2 to SM", loads),
        Stretch(9, 13, "MMAs", mmas),
    ],
    "step33": [
        Stretch(0, 3, "barriers", idle),
        Stretch(4, 6, "L2 to SM", loads),
        Stretch(6, 13, "MMAs", mmas),
    ],
    "its prefetch": [Stretch(0, 4, "DRAM to L2", memory)],
}
picture = stretches.draw("The start of a kernel", rows, "time: a sketch, and not to scale")
picture.axes[0].set_xticks([])
picture

# %% [markdown]
# So before the barrier, each loader works out its first tile and prefetches its own slices of the
# first 768 of K.
#
# **Predict.** A stage of codes covers 256 of K and a stage of scales 192, and each has a box for A
# and a box for B. How many prefetches does one CTA issue?

# %%
source_of(start.PrefetchFirst, start.prefetch)

# %%
sites = step.count(256, 256, 1536).by_site["instructions"].items()
prefetches = sum(count for site, count in sites if "prefetch" in site.opcode)
print(f"Each CTA of the pair issues {prefetches // 2} prefetches (counted in the emulator).")

# %% [markdown]
# ## Before the release
#
# The two accumulators share 36 columns, so the next tile's MMAs wait until the drain has read two
# bands of 32. Until now the drain has taken its bands strictly in turn: read one, convert it, store
# it, read the second, release. The tensor cores were waiting for that store, which has nothing to
# do with them. Now the drain reads both bands, releases, and only then begins to store.

# %%
step.diff("drain")

# %%
step.verify()

# %% [markdown]
# ptxas is free to reorder instructions, so we check both changes in the SASS. `UTMAPF` is a
# prefetch, `UTMALDG` a load, `LDTM` a read of TMEM and `STG` a store to C.

# %%
both = (before, step)
moments = [
    (order.before_the_cluster_barrier, "before the cluster's barrier", ("UTMAPF", "UTMALDG")),
    (order.before_the_release, "before the release", ("LDTM", "STG")),
]
rows = [
    [f"{name} {when}", *(found(each)[name] for each in both)]
    for found, when, names in moments
    for name in names
]
rows.append(["registers", *(each.build().registers for each in both)])
Table(
    ["", before.name, step.name], rows, "Counted in the SASS, where ptxas has unrolled some loops."
)

# %% [markdown]
# The price is the registers that hold a second band. That costs nothing here, since an SM runs only
# this one CTA and has several times as many as it uses.
#
# ## Settings for each shape
#
# Steps 30 to 33 have brought eight numbers with them, and no one choice is best for every product.
# These are GEMM³'s, for the four cubes that its author tuned. `rows` and `columns` are the cluster
# shape, or patch.

# %%
chosen = {side: settings.published((side, side, side)) for side in (4096, 8192, 16384, 32768)}
Table(
    ["", *(f"{side}³" for side in chosen)],
    [[knob, *(each[knob] for each in chosen.values())] for knob in chosen[4096]],
    "Published by GEMM³'s author, for a B300. At 8192³ that kernel has its own map of tiles too.",
)

# %% [markdown]
# Notice that it prefetches only at 4096³, where the start is a large share of the time, and keeps A
# only where A is large. Called on any other shape, step33 takes the settings of the nearest cube.
#
# On a Blackwell you can do better than to copy them. `ladder.tune` verifies and times some twenty
# settings, and remembers the fastest for that GPU and shape. Every one of these numbers is an
# argument of the kernel, so nothing is compiled on the way.

# %%
ladder.tune(step, 8192, 8192, 8192)

# %% [markdown]
# `ladder.gemm` runs step 09 on a Blackwell, since that follows a kernel which has been measured. A
# tuning run of step33 times step 09 beside its finalists. If step33 wins, `gemm` takes it up for
# that shape. The tuner sets none of the L2 aside, because `gemm` does not.

# %%
show.bounds(before, step, (4096, 4096, 4096))

# %% [markdown]
# The model sees the prefetches only as more requests to the L2, and has no notion of *when* a load
# starts. So it cannot explain a gain here either.

# %%
show.throughput(step)

# %% [markdown]
# All four ideas together put a B300 5% to 13% past the article's kernel. If you have a Blackwell,
# `ladder report` times all of these steps, and would be the first measurement of what each is
# worth.
#
# ## Exercise: choose a cluster shape without a GPU
#
# A larger patch reads less from the L2, but it can cost a whole wave. Patches may hang over the
# edge of C, and a GB300's 76 pairs make only nine teams of eight. Write a rule for any M and N:
# among the patches that take the fewest waves, return the `(rows, columns)` that reads the least. A
# tile is 256×256, `PATCHES` lists the choices, and `PAIRS` is 76.

# %%
from ladder.step33.exercise import PAIRS, PATCHES, check

print(PAIRS, PATCHES)


def patch_for(m, n):
    return 4, 2


check(patch_for)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# There are `PAIRS // (rows * columns)` teams, and each takes one patch in a wave. Round up, both
# when you count patches and when you count waves.
#
# <details><summary>Hint 2</summary>
#
# A tile's reads go as `1 / rows + 1 / columns`. `min` with a key of two values settles ties.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/33.py](solutions/33.py). At 8192³ it disagrees with GEMM³, whose author
# measured and took the extra wave. A rule is where tuning starts.
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [32 Pace the stores](32_pace_the_stores.ipynb) · [The map](README.md) ·
# [34 One narrow CTA](34_one_narrow_cta.ipynb) →
