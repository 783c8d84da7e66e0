# %% [markdown]
# # 14 · Scales without conflicts
#
# Profile Colfax's fourth version at 8k, and Nsight Compute complains of 8,388,608 *excessive
# wavefronts* in shared memory. This notebook finds every one of them without a GPU.
#
# Shared memory is 32 banks, each four bytes wide, and a bank serves one word in each pass, or
# *wavefront*. When two lanes want different words from one bank, the load takes a second pass. The
# emulator counts those passes for each line of source, so ask it about one stage of one tile.

# %%
import ladder
from common.bench import published
from common.nvfp4.scale_layout import CUBLAS
from common.runtime.gpu import current_gpu
from ladder import show
from ladder.show import sm120 as show_sm120
from ladder.step14 import cost

before, step = ladder.load("step13"), ladder.load("step14")

for site, count in before.count(128, 128, 128).by_site["excess_shared_wavefronts"].items():
    if count:
        print(f"{count} at {site.place}: {site.source}")

# %% [markdown]
# One line is guilty, unrolled four times: the load of A's scales. It fetches one word for each of
# 16 neighbouring rows. cuBLASLt's layout was designed for another GPU, and puts neighbouring rows
# 16 bytes apart. Eight of them use up the banks, and row 8 lands under row 0.

# %%
show_sm120.banks("cuBLASLt's layout: rows r and r + 8 share a bank", CUBLAS)

# %% [markdown]
# B's scales are in the same layout and do not suffer, because an MMA has only eight rows of B. For
# A, the cure is the plainest layout that there is.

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
# Colfax's number was read off real silicon, so it tests our emulator as much as our kernel. We
# count a tile of one stage and of two, and scale up to 4,096 tiles of 64 stages.

# %%
nsight = published.load("sm120")["version_4_excess_wavefronts_at_8192"]
print(f"version 4, published: {nsight:9,}")
for each in (before, step):
    print(f"{each.name}, counted:      {cost.excess_wavefronts(each, (8192, 8192, 8192)):9,}")

# %% [markdown]
# ## The bill
#
# From here on the kernel cannot take A's scales as cuBLASLt does. If that is how your quantiser
# writes them, they need one more pass, which neither the article's figures nor our benchmark
# include. For weights it is paid once. For activations it is paid on every call.

# %%
bandwidth = published.load("sm120")["dram_bytes_per_second"]
for side in (2048, 8192):
    moved = 2 * side * side // 16
    floor, product = moved / bandwidth * 1e6, 2 * side**3 / published.load("sm120")["peak"] / 1e6
    print(
        f"{side}³: the repack moves {moved:,} bytes, in at least {floor:.1f} µs. "
        f"The product takes at least {product:.1f} µs."
    )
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
# And the gain? Colfax found none to speak of. The extra passes were four in about 64 of a warp's
# stage, and shared memory had time to spare. A profiler's warning tells you that something is
# wasted, and not that it is what you are waiting for. The freedom to choose a layout is what the
# next step needs, though.

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: keep cuBLASLt's layout
#
# The conflict can also be dodged with no repack. A warp needs rows `row` to `row + 15` for its
# first band, and those 64 further on for its second. Find where the second band's words lie in the
# first picture, and remember that two loads need not each serve one band.
# `dsl.select_(condition, x, y)` chooses between registers, and `scale_layout.offset(r, k // 16, 8)`
# is row `r`'s byte.

# %%
from ladder.step10 import fragments
from ladder.step14.exercise import check


def both_bands(cta, slot, row, k):
    return [fragments.a_scales(cta, slot, row + 64 * band, k) for band in (0, 1)]


check(both_bands)

# %% [markdown]
# The trick is in [solutions/14.py](solutions/14.py).
