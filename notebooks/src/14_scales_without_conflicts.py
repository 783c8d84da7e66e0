# %% [markdown]
# # 14 · Scales without conflicts
#
# Profile the fourth version of [Colfax's
# kernel](https://research.colfax-intl.com/optimizing-an-nvfp4-blockscaled-gemm-on-rtx-pro-6000-blackwell-gpu-sm120/)
# at 8k, and Nsight Compute, NVIDIA's profiler, complains of 8,388,608 *excessive wavefronts* in
# shared memory. This notebook finds every one of them without a GPU, removes them, and then asks
# whether that was worth doing.
#
# ## Banks
#
# Shared memory is built from 32 *banks*, each four bytes wide. Consecutive words go to consecutive
# banks, so the word at byte `x` is in bank `x // 4 % 32`, and words that are 128 bytes apart share
# a bank. A bank can serve one word in each pass, or *wavefront*. Any number of lanes may have the
# *same* word at once. But when two lanes want *different* words from one bank, the load needs a
# second pass. That is a *bank conflict*.
#
# The emulator counts the extra passes for each line of source, so ask it about one stage of one
# tile.

# %%
import collections

import ladder
from common.bench import published
from common.display.tables import Table
from common.nvfp4.scale_layout import CUBLAS
from common.runtime.gpu import current_gpu
from ladder import show
from ladder.show import sm120 as show_sm120
from ladder.step14 import cost

before, step = ladder.load("step13"), ladder.load("step14")
figures = published.load("sm120")

by_line = collections.Counter()
for site, count in before.count(128, 128, 128).by_site["excess_shared_wavefronts"].items():
    by_line[f"{site.place}\n    {site.source}"] += count
for line, count in (+by_line).items():
    print(f"{count} excess wavefronts at {line}")

# %% [markdown]
# One line is guilty: the load of A's scales. It fetches one word for each of the MMA's 16 rows.
#
# **Predict.** Our scales are in the layout that cuBLASLt uses, which suits the tensor memory of the
# other Blackwell. It puts the words of neighbouring rows 16 bytes apart. Which rows share a bank,
# and how many passes does the load take?

# %%
show_sm120.banks("cuBLASLt's layout: the bank that holds each row's scales", CUBLAS)

# %% [markdown]
# Eight rows go once round the banks, so row 8 lands under row 0, and the load takes two passes. B's
# scales are in the same layout and do not suffer: an MMA has only eight rows of B.
#
# ## The change
#
# For A, the cure is the plainest layout that there is, with row `r` at byte `4 * r`.

# %%
show_sm120.banks("Rows in order: 16 rows in 16 banks", step.roles.a_layout)

# %%
step.diff()

# %% [markdown]
# That is the entire step. A `Layout` both rearranges the scales on the host and gives each lane its
# address in the kernel, so the two cannot disagree. TMA still copies blocks of 512 bytes, and never
# knows what is in them.

# %%
step.verify()

# %% [markdown]
# ## Against the profiler
#
# Colfax's number was read off real silicon, so it tests our emulator as much as our kernel. At 8k
# there are 4,096 tiles of 64 stages, and we have just seen what one stage costs.

# %%
shape = (8192, 8192, 8192)
Table(
    ["", "excess wavefronts at 8k"],
    [
        ["Colfax's version 4, published", figures["version_4_excess_wavefronts_at_8192"]],
        *([f"{s.name}, counted", cost.excess_wavefronts(s, shape)] for s in (before, step)),
    ],
)

# %% [markdown]
# ## Was it worth it?
#
# **Predict.** Eight million wasted passes have gone. Does the kernel get 10% faster, 1%, or no
# faster at all? A stage takes the tensor cores about 1,000 cycles, and shared memory can make one
# pass in each.

# %%
for each in (before, step):
    one, two = (each.count(128, 128, k)["shared_wavefronts"] for k in (128, 256))
    print(f"{each.name}: the warps' loads take {two - one} passes a stage")

# %% [markdown]
# Shared memory had time to spare before, and has a little more now. Colfax found no gain to speak
# of. A profiler's warning tells you that something is wasted, and not that it is what you are
# waiting for.
#
# Colfax also tried two ways to load fewer scales. One loads them only in the lanes that the MMA
# reads, since it ignores the others. The other puts those idle lanes to use: an MMA's *thread
# selector* says which lanes of a quad supply its scales, so one load can serve two MMAs. Neither
# gained anything, and the count above suggests why. They too save work in a unit that has time to
# spare.

# %%
show.bounds(before, step)

# %% [markdown]
# The picture says the same. The bar of shared memory is a little shorter, and it was only half as
# long as those that bind.

# %%
show.throughput(step)

# %% [markdown]
# ## The bill
#
# What we have really gained is the freedom to choose A's layout, which the next step needs. It has
# a price. From here on the kernel cannot take A's scales as cuBLASLt does. If that is how your
# quantiser writes them, they need one more pass through memory, which neither the article's figures
# nor our benchmark include. For weights it is paid once. For activations it is paid on every call.

# %%
for side in (2048, 8192):
    moved = 2 * side * side // 16  # Each scale is read once and written once.
    repack = moved / figures["dram_bytes_per_second"] * 1e6
    product = 2 * side**3 / figures["peak"] / 1e6
    print(f"{side}³: the repack takes at least {repack:.1f} µs, and the product {product:.1f} µs")
    if gpu := current_gpu():
        layouts = {"cuBLASLt's layout": CUBLAS, "rows in order": step.roles.a_layout}
        for name, time in cost.time_repacks(layouts, side, side, gpu).items():
            print(f"  Measured on {gpu.name}: {time:.1f} µs into {name}")

# %% [markdown]
# Those floors assume one perfect kernel. Ours is three torch operations: **measured** on an H100
# with the same `time_repacks`, it takes 5.3 µs at 2k and 16.7 µs at 8k. A tensor from
# `ladder.quantize` starts with row-major scales, so for us this pass only replaces the one into
# cuBLASLt's layout, which takes 5.5 and 18.1 µs. In production, have the quantiser write the final
# layout.
#
# ## Exercise: keep cuBLASLt's layout
#
# The conflict can also be dodged with no repack. A warp needs the scales of rows `row` to
# `row + 15` for the tile's upper half, and of those 64 further on for its lower half. Lane `4 * g`
# must end up with the word of row `g` of each half, and lane `4 * g + 1` with that of row `g + 8`.
#
# The starter reads one half with each load. Rearrange the two loads so that neither has a conflict.
# `scale_layout.offset(r, k // 16, 8)` is the byte at which row `r`'s word lies, and
# `dsl.select_(condition, x, y)` chooses between two registers.

# %%
from common.device import dsl, memory, thread
from common.nvfp4 import scale_layout
from ladder.step14.exercise import check


def both_halves(cta, slot, row, k):
    g, odd = thread.lane() // 4, thread.lane() % 2

    def word(r):
        return memory.load_shared(cta.shared.a_scales[slot] + scale_layout.offset(r, k // 16, 8))

    return [word(row + g + 8 * odd), word(row + g + 8 * odd + 64)]


check(both_halves)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Print `scale_layout.offset(r, 0, 8) // 4 % 32` for rows 0, 8, 64 and 72. The lower half lies in
# banks that the first picture leaves empty.
#
# <details><summary>Hint 2</summary>
#
# A load need not serve just one half. Let the even lanes read the upper half while the odd lanes
# read the lower, and then the other way round. The odd lanes then hold their two words in the wrong
# order.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/14.py](solutions/14.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [13 A store warp](13_a_store_warp.ipynb) · [The map](README.md) · [15 Twelve MMA
# warps](15_twelve_mma_warps.ipynb) →
