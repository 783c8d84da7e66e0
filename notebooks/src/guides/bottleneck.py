# %% [markdown]
# # Find the bottleneck
#
# A kernel uses many parts of a GPU at once, and it runs at the pace of the slowest. Work on any
# other part is wasted, however clever it is. So before you optimise, ask what limits the kernel.
# This guide answers that in three ways: with a roofline, with the bounds that `step.limits` works
# out, and with Nsight Compute. Only the last needs a GPU.
#
# ## The roofline
#
# A product of M×K by K×N takes 2·M·N·K operations, and it must move its operands and its result
# through DRAM at least once. The ratio of the two is its **arithmetic intensity**. With a low
# intensity, DRAM's rate caps the throughput, which is the slope below. With a high one the tensor
# cores do, which is the flat roof. Each point is a kernel that we timed on an H100.

# %%
import ladder
from common.display.tables import Table
from ladder import show
from ladder.show import judgement
from ladder.tuning.space import resized

judgement.roofline()

# %% [markdown]
# The roofline tells you which end you are at. It does not tell you why a point lies far below
# its roof. The kernels in one column compute the same product, and the slowest takes several times
# as long as the fastest. A GPU has more limits than two.
#
# ## Seven bounds
#
# `step.limits` counts what the compiled kernel asks of each resource, and divides that by the
# resource's rate. The result is a **bound**: the kernel cannot take less time, even if everything
# else were free. The longest bound **binds**.
#
# | Bound | What is counted | What loosens it |
# |---|---|---|
# | Tensor cores | The busiest SM's MMAs, with padding and whole waves | A tile that fits |
# | Issue | The main loop's instructions, and their stalls in the SASS | A shorter loop |
# | Bytes in flight | Refills of the ring, each a round trip to memory | More or fuller slots |
# | Shared memory | Threads' passes through the banks, and MMAs' reads | Wider MMAs |
# | L2 | The bytes that the SMs ask for | A larger tile, or multicast |
# | DRAM | Those that miss in a model of the L2, and C | A better order of tiles |
# | Overhead | The launch, an earlier pass, the first load, epilogues | Overlap with MMAs |
#
# A kernel can also be slow with no resource busy, if it sleeps or waits for its pipeline to empty.
# `limits` then lists the *critical path* too, which it takes from an emulated run.
#
# Here is the first GB300 kernel. Its tensor cores could finish in a quarter of the time that it
# takes, and the roofline has no explanation for that.

# %%
ladder.load("step00").limits(8192, 8192, 8192)

# %% [markdown]
# One warp issues every MMA, and it spends longer on the instructions between two MMAs than the
# tensor cores spend on the MMAs. Step01 shortens that loop. The kernel then runs into the next
# bound, which was there all along.

# %%
show.bounds(ladder.load("step00"), ladder.load("step01"))

# %% [markdown]
# A bound belongs to a kernel, a shape and a GPU together. The last Hopper kernel waits for DRAM
# when M is 16, and for its own instructions when M is 2048.

# %%
thin = ladder.load("step27")
found = {m: thin.limits(m, 8192, 8192, gpu="H100") for m in (16, 2048)}
Table(
    ["M", "bound by", "that bound, µs", "estimate, µs"],
    [
        [m, each.binding, round(each.bounds[each.binding]), round(each.microseconds)]
        for m, each in found.items()
    ],
    "Estimated for step27 on an H100, with N = K = 8192.",
)

# %% [markdown]
# ## Did my change help?
#
# `ladder.compare` times two steps in turn if your GPU runs both. Otherwise it estimates. Either
# way it shows which bounds moved, and it says "too close to call" when the difference is inside
# its error. **Predict.** Step21's ring has four slots. What do three cost, and what do two?

# %%
step = ladder.load("step21")
shallow = {slots: resized(step, stages=slots).but(name=f"{slots} slots") for slots in (3, 2)}
print(ladder.compare(step, shallow[3], (4096, 4096, 4096)).verdict)
ladder.compare(step, shallow[2], (4096, 4096, 4096))

# %% [markdown]
# A bound costs nothing until it comes near the longest, and then it costs everything. One slot is
# always being read, so with two there is a single load in flight, and every stage waits for a whole
# round trip. This is what our H100 did:

# %%
judgement.timings(["step21", "step21 stages=3", "step21 stages=2"], (4096, 4096, 4096))

# %% [markdown]
# ## How good is the estimate?
#
# The **estimate** blends the bounds, with the rates that a GPU sustains in place of its top rates.
# To judge it we timed 23 Hopper kernels, with different rings and tiles, at 12 shapes each. The
# H100's rates were fitted to one half of the first eight shapes' timings. The other half was held
# out, and the last four shapes played no part in choosing the formulas either.

# %%
judgement.scatter()

# %%
judgement.scores()

# %% [markdown]
# The largest errors are on the shortest products, where the launch and the first round
# trip are most of the time. For choosing between two kernels, what matters is whether the model
# puts them in the right order. That depends on the size of the gain that it predicts.

# %%
judgement.signs()

# %% [markdown]
# **We have no Blackwell.** Against other people's published timings of a B200, the model is [less
# accurate, and mostly too optimistic](../../docs/limits.md#on-blackwell). The counts are as good as
# on Hopper, since they come from the compiled kernel. The rates are published, borrowed from
# another GPU, or fitted to the articles' own figures. At most three are fitted for each GPU, and
# none belongs to a step. A match with those articles is therefore weaker evidence than the scores
# above.

# %%
judgement.rates("GB300", "RTX PRO 6000")

# %% [markdown]
# The model is blind to cache hints, prefetches, fences and the link between the L2's two sides.
# For a change of that kind, `compare` says "cannot tell" and gives the reason.
#
# ## The same things in Nsight Compute
#
# With a GPU, Nsight Compute measures how busy each unit was. This profiles one launch, and leaves
# the clock alone so that the time matches a benchmark's:
#
# ```sh
# ncu --set full --clock-control none --kernel-name gemm --launch-count 1 -o step21 \
#     ladder verify 21 --shape 4k
# ```
#
# | Bound | Section | Metric |
# |---|---|---|
# | Tensor cores | Compute Workload Analysis | `sm__pipe_tensor_cycles_active` |
# | Issue | Scheduler Statistics, and the Source page for one warp's loop | `sm__issue_active` |
# | Bytes in flight | Warp State Statistics | "Stall Long Scoreboard", with no unit busy |
# | Shared memory | Memory Workload Analysis | `l1tex__data_pipe_lsu_wavefronts` |
# | L2 | Speed Of Light, the breakdown of memory | `lts__lts2xbar_cycles_active` |
# | DRAM | Speed Of Light | `gpu__dram_throughput` |
# | Overhead | Not a unit. Compare the timeline in Nsight Systems with the kernel's own time | |
#
# A bound over the measured time should be near that unit's percentage of its peak. Below, we call
# the busiest unit Nsight Compute's verdict, unless none reaches 60% and the warps mostly wait for
# memory. The last column before the verdicts is that wait, in cycles for each instruction issued.

# %%
judgement.profiles()

# %% [markdown]
# Three cautions apply when you read a profile.
#
# - `sm__issue_active` averages an SM's four schedulers. A single warp can bind a kernel, as in
#   step00, while that figure stays low. Look at the warp's own loop on the Source page.
# - When no unit is above 60%, as for steps 26 and 27 on a cube, several share the blame, and
#   loosening one of them gains less than its bar suggests.
# - The L2 can be asked for fewer bytes than the kernel loads. With 128×128 tiles Nsight Compute
#   counted about half of them, presumably because neighbouring SMs' requests are merged. The model
#   does not merge them, so the two verdicts differ there. On step26 two units tie.
#
# ## Your turn
#
# Step15's tall tile was chosen for the 188 SMs of an RTX PRO 6000. Change the GPU below to
# `"RTX 5090"`, which has 170. Predict the verdict from the number of waves before you run it.

# %%
ladder.compare(ladder.load("step14"), ladder.load("step15"), (2048,) * 3, gpu="RTX PRO 6000")

# %% [markdown]
# In a terminal, `ladder limits 15 --against 14` gives the same, and
# [the reference](../../docs/limits.md) has every formula.
#
# ---
#
# ← [The L2's two sides](l2_sides.ipynb) ·
# [The map](../README.md) ·
# [Write your own step](own_step.ipynb) →
