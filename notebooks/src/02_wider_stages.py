# %% [markdown]
# # 02 · K=256 stages
#
# So far a stage holds K=192, because that suits the scales. It does not suit the codes. A row of
# 192 codes is 96 bytes, so TMA asks for three quarters of a 128-byte line, most rows lie across two
# lines of the L2, and a quarter of the ring holds nothing. The ring is what hides the latency of
# memory, so that quarter is the most valuable empty space on the chip.
#
# With K=256 a row is exactly one line. The price is that 96 does not divide 256.
#
# *A B200 has only K=64 MMAs, which divide 256 and never meet this notebook's problem. So step02 has
# no B200 build and is emulated there; the wide stages reach a B200 with step03.*

# %%
import ladder
from common.display import stretches
from common.display.source import source_of
from common.display.style import GREEN, GREY, ORANGE
from ladder import evidence, show
from ladder.step02.group import Group, Stages

before, step = ladder.load("step01"), ladder.load("step02")

# %% [markdown]
# ## Three rulers
#
# Codes now come in 256s, scales still in 192s, and MMAs in 96s. All three meet again at K=768,
# which we call a *group*. Two of a group's eight MMAs begin in one stage of codes and end in the
# next.

# %%
mmas = [
    mma._replace(colour=ORANGE) if mma.start // 256 != (mma.end - 1) // 256 else mma
    for mma in stretches.tiled(768, 96, "MMA {}", GREY)
]
rows = {
    "codes": stretches.tiled(768, 256, "stage {}"),
    "MMAs": mmas,
    "scales": stretches.tiled(768, 192, "stage {}", GREEN),
}
stretches.draw("One group: MMAs 2 and 5 straddle", rows, "K", ticks=range(0, 769, 96))

# %% [markdown]
# An MMA finds its operand through a descriptor with one start address. MMA 2 needs the last 32
# bytes of each row of stage 0, and then the first 16 of stage 1, which may be anywhere: after the
# ring's last slot comes its first. The GB300 has a mode for just this. With bit 52 set, a field of
# the descriptor that is otherwise idle holds the *absolute address* at which a row goes on.
#
# We set it on all eight MMAs, as NVIDIA's own kernel does. For six of them it names their own stage
# and is never used.

# %%
source_of(Group.multiply)

# %% [markdown]
# ## Wait late, free early
#
# With three rulers there is no tidy loop over stages, so the loop runs over groups and is unrolled
# inside. Which MMA waits for which stage is then plain arithmetic on K, done in Python while the
# kernel is compiled:

# %%
source_of(Stages)

# %%
step.source("multiply")

# %% [markdown]
# Look at what follows MMA 5. It is the last to read stage 1 of the codes, so that stage could be
# freed at once. But the next scales are due too, and the article found that it pays to issue their
# copy *first*, so that the copy follows the MMA without a commit between them.
#
# The loaders have not changed at all. They read the width of a stage from the geometry.

# %%
step.verify()

# %% [markdown]
# ## The same bytes in fewer requests

# %%
evidence.emulated_counts([before, step], (256, 256, 3072), "tma_loads", "tma_load_bytes", "mma_k")

# %% [markdown]
# The loads of codes have fallen by a quarter, and those of scales are as before. Shared memory has
# not grown by a byte, and yet its six stages now reach 1536 values ahead where they reached 1152.

# %%
for each in (before, step):
    geometry = each.roles.geometry
    ahead = geometry.operand_stages * geometry.operand_k
    print(f"{each.name}: {geometry.shared.bytes:,} bytes hold K = {ahead} of codes")

# %%
show.throughput(step)

# %% [markdown]
# ## Exercise: how shallow can a ring be?
#
# Depth is not a luxury. In the article, five stages of codes in place of six cost **12%**, and six
# stages of scales in place of seven cost **1.2%**. Speed suffers long before correctness does, but
# correctness has a floor too. Find the smallest `operand_stages` and `scale_stages` with which the
# kernel still finishes. Predict both from the picture first; they are not equal. Go too low and the
# emulator will list who waits for whom.

# %%
from ladder.step00.geometry import Geometry
from ladder.step02.exercise import check

check(Geometry(operand_k=256, operand_stages=6, scale_stages=7))

# %% [markdown]
# The answer, with its reason, is in [solutions/02.py](solutions/02.py).
