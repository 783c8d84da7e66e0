# %% [markdown]
# # 20 · NVFP4 on Hopper: decode in the main loop
#
# This is the first step of the Hopper ladder, for an H100 or H200. It follows no article, and its
# times are our own, measured on an H100. Read [the guide to the format](guides/format.ipynb) first.
# If TMA, mbarriers and rings are new to you, work through the first four puzzles of
# [the basics](README.md#basics) too.
#
# An H100 has no FP4 tensor cores. It can still multiply NVFP4 matrices without losing a bit,
# because a code times its block scale has only six significant bits, and FP16 has eleven. Someone
# just has to turn the one into the other, which is to *dequantise* it. We say *decode* where a
# kernel does that for its own use, and *expand* where a whole matrix is written out.
#
# The usual way is to expand both matrices to FP16 in memory and then call cuBLAS. This step never
# writes them out. It loads 4.5 bits a value, and decodes them on their way to the tensor cores.

# %%
import numpy as np

import ladder
from common.device import fp4
from common.display import diagrams
from common.display.diagrams import Box
from common.display.source import source_of
from common.display.style import BLUE, GREEN, ORANGE, SERIES
from ladder import show

step = ladder.load("step20")
step

# %% [markdown]
# ## Decoding without a table
#
# A code is a tiny float: a sign, two bits of exponent and one of mantissa. Put those bits in the
# matching places of an FP16, and you have the right value with the wrong exponent bias.

# %%
diagrams.grid(
    "A code's four bits inside an FP16",
    [[0] + [1] * 5 + [2] * 10, [0] + [-1] * 3 + [1] * 2 + [2] + [-1] * 9],
    [["s"] + ["e"] * 5 + ["m"] * 10, [*"s000eem", *"0" * 9]],
    across="bit",
    rows=["an FP16", "a code in it"],
    columns=[str(bit) for bit in range(15, -1, -1)],
    key={"sign": BLUE, "exponent": ORANGE, "mantissa": GREEN},
    height=1.8,
)

# %% [markdown]
# **Predict.** The code `0001` means 0.5. It is E2M1's only subnormal: its exponent is zero, so it
# has no hidden leading one. Will moving its bits give the right value too, or does it need a
# special case? The next cell moves the bits of all sixteen codes, and multiplies by 2¹⁴ to mend the
# bias.

# %%
codes = np.arange(16, dtype=np.uint16)
halves = ((codes & 8) << 12 | (codes & 7) << 9).view(np.float16)
print(*halves * np.float32(2**14))

# %% [markdown]
# It needs none, since a subnormal code becomes a subnormal FP16. The factor of 2¹⁴ costs nothing
# either. Part of it rides on the block scale, by which each value must be multiplied anyway, and
# the rest on the tensor scale at the very end.
#
# A 32-bit register holds a *word* of eight codes, or two FP16s. So a few shifts and masks move all
# eight at once, as long as we do not mind that they come out paired as (0, 4), (1, 5) and so on.

# %%
source_of(fp4.decode)

# %% [markdown]
# ## Two operands, two routes
#
# Hopper's MMA is `wgmma`. A *warpgroup* of four warps starts it, it runs while they go on to other
# work, and its sum stays in their registers. It can take A from registers too, but B only from
# shared memory.
#
# That asymmetry shapes the kernel. The *consumer* warps, which multiply, decode A straight into
# their own registers. B needs a warpgroup of its own, which reads packed codes from one ring, and
# writes FP16 into a second.

# %%
diagrams.flow(
    "One warp loads, four decode B, and eight decode A and multiply",
    {
        "a": Box("global memory", 0, "A: codes\nand scales", "memory"),
        "b": Box("global memory", 1, "B: codes\nand scales", "memory"),
        "packed a": Box("packed ring", 0, "256 rows\n× 128 along K", "loads"),
        "packed b": Box("packed ring", 1, "128 rows\n× 128 along K", "loads"),
        "fragments": Box("in FP16", 0, "A in\nregisters", "MMA warps"),
        "decoded": Box("in FP16", 1, "B in the\ndecoded ring", "memory"),
        "sum": Box("registers", 0.5, "accumulator\n256 × 128\nin FP32", "tensor cores"),
        "c": Box("global memory ", 0.5, "C\nin FP16", "epilogue"),
    },
    [
        ("a", "packed a", "TMA"),
        ("b", "packed b", "TMA"),
        ("packed a", "fragments", "decode\nwarps 0–7"),
        ("packed b", "decoded", "decode\nwarps 8–11"),
        ("fragments", "sum", "wgmma"),
        ("decoded", "sum", ""),
        ("sum", "c", "stmatrix,\nthen TMA"),
    ],
)

# %% [markdown]
# The accumulator alone takes 128 registers in each of the 256 consumer threads, which is half of
# all that an SM has. That is what Blackwell's tensor memory was made to relieve. Here the other
# warps hand most of their registers over, with `setmaxnreg`.
#
# In shared memory, see how much more room three stages of decoded B take than four of packed B.

# %%
show.shared_memory(step)

# %% [markdown]
# ## The order along K is ours to choose
#
# `wgmma` wants four threads to share each row of A, each supplying every fourth pair of values.
# Gathering those from packed bytes would add to the decoding. But a dot product does not care about
# the order of its terms. So each thread reads 16 consecutive bytes and hands over whatever it
# decodes, and B's decoder writes its rows in the same shuffled order.

# %%
order = [32 * t + pair + 4 * side for pair in range(2) for t in range(4) for side in (0, 1)]
diagrams.grid(
    "Which values of a row meet in a stage's first MMA",
    [[k // 32 for k in order]],
    [order],
    across="position along the MMA's K",
    rows=["true k"],
    key={f"decoded by thread {t}": SERIES[t] for t in range(4)},
    height=1.5,
)

# %% [markdown]
# The main loop decodes one word of each row, starts four MMAs on it, and waits only for the group
# *before*. The tensor cores therefore have work while the next word is being decoded.

# %%
step.source("multiply")

# %% [markdown]
# It is easy to lose that overlap without noticing. If ptxas cannot prove that the registers of an
# MMA in flight are left alone, it waits after every MMA, and says so only in a remark. A branch
# between two groups is enough: with `if k > 0:` around the release of the previous slot, there are
# 16 waits for 16 MMAs. That is why the release is a predicated instruction, `when=k > 0`. In the
# SASS, the machine code, we want one wait for each group of four MMAs and one at the end of the
# tile:

# %%
mmas, waits = step.sass.count("HGMMA"), step.sass.count("WARPGROUP.DEPBAR")
print(f"Counted: {mmas} MMAs and {waits} waits")

# %% [markdown]
# ## Does it work, and how fast?

# %%
step.verify()

# %% [markdown]
# There are two baselines. *cuBLAS FP16* is given matrices that are already expanded, so it marks
# what the tensor cores can do. *Expand + cuBLAS* pays for the expansion too, and is the one to
# beat.
#
# **Predict.** Does this kernel beat expand + cuBLAS on small products, on large ones, or on both?
# Think about how the expansion's time grows with the side of the cube, and how the product's does.

# %%
show.throughput(step)

# %% [markdown]
# It wins on small products and loses on large ones. The baseline's expansion grows with the square
# of the side and the product with its cube, so the gap between the two baselines fades from 22% of
# the time at 2048³ to 3% at 16384³. Our decoding never fades. The emulator counts the instructions
# that accompany each MMA, and the answer is the same at every size:

# %%
for n in (128, 256, 512):
    counters = step.count(256, n, 512)
    print(f"N = {n}: {counters['instructions'] // counters['mma_instructions']} for each MMA")

# %% [markdown]
# Every tile decodes its operands afresh. At 8192³ each value of A is decoded 64 times and each
# value of B 32 times, and Nsight Compute finds the tensor cores busy for 77% of the launch. In
# [the next step](21_decode_each_value_once.ipynb), whose main loop decodes nothing, it finds 94%.
#
# ## What limits it
#
# Each bar below is the least time that one resource allows, estimated from the compiled kernel. No
# kernel can beat its longest bar. The later notebooks show these *bounds* before and after their
# change.

# %%
show.bounds(None, step)

# %% [markdown]
# The tensor cores bind, as they should. But shared memory is not far behind, and instruction issue
# is over half. The resources never overlap perfectly, so the estimate is well past the longest bar.
# Decoding adds to both of those, and we have not measured which of the two costs more.
# [The guide to finding a bottleneck](guides/bottleneck.ipynb) explains each bar.
#
# ## Exercise: decode to BF16
#
# BF16 has 8 bits of exponent and 7 of mantissa. Write the device function that turns a word of
# eight codes into four BF16 pairs, in the order (0, 4), (1, 5), (2, 6), (3, 7), each worth its
# code's value × 2⁻¹²⁶. Leave the block scale out. The starter is right for FP16. The checker
# compiles your function into a kernel and runs it.

# %%
from common.device import dsl
from ladder.step20.exercise import check


def decode(word):
    word = dsl.Uint32(word)
    at_the_top = [word << 12, word << 8, word << 4, word]
    return [bits & 0x80008000 | (bits & 0x70007000) >> 3 for bits in at_the_top]


check(decode)

# %% [markdown]
# <details><summary>Hint 1</summary>
#
# Draw the first picture again for BF16. The sign stays at bit 15. Which bit is the lowest of the
# exponent?
#
# <details><summary>Hint 2</summary>
#
# The code's three other bits start at bits 14 to 12. Its mantissa bit must end at the top of BF16's
# mantissa, which is bit 6. Only one number in the starter changes.
#
# <details><summary>Hint 3</summary>
#
# Ours is [solutions/20.py](solutions/20.py).
#
# </details>
# </details>
# </details>
#
# ---
#
# ← [19 Split K](19_split_k.ipynb) · [The map](README.md) ·
# [21 Decode each value once](21_decode_each_value_once.ipynb) →
