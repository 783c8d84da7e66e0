# %% [markdown]
# # Fuse a bias and an activation, and take the kernel home
#
# A model rarely wants a bare product. A layer adds a bias, applies an activation, and hands the
# result to the next layer, which wants NVFP4 again. Done as separate kernels, each of those reads C
# from memory and writes it back. But the epilogue already holds every value of C in a register, so
# it can do all three on the way out. That is called *fusing*.
#
# This guide fuses them into step06, one at a time, and then exports the result as a single file. It
# needs the compiler from its first cell, and no GPU.
#
# ## A ReLU in two lines
#
# The role `store` gets a row's values as pairs of FP16, and PTX has a `max` that works on a pair.

# %%
import torch

import ladder
from common.device import dsl

base = ladder.load("step06")  # Any step from 05 to 09 will do. This one compiles fastest.
SHAPE = (200, 272, 208)  # Small and ragged: two tiles, and a tail of K.


def store_relu(cta, row, column, pairs):
    pairs = [dsl.ptx("max.f16x2 $out, $x, $zero;", out=dsl.Int32, x=x, zero=0) for x in pairs]
    base.roles.store(cta, row, column, pairs)


relu = base.but(name="ReLU", store=store_relu)
try:
    relu.verify(*SHAPE)
except ladder.VerificationError as error:
    print(str(error).partition(",")[2].partition(",")[0].strip())

# %% [markdown]
# About half of the outputs are "wrong", since `verify` still expects `a @ b.T`. We have to tell it
# what the kernel computes now. A *reference* is a function from A and B to the right result, and
# `ladder.reference` is the plain product in FP64.

# %%
relu.verify(*SHAPE, reference=lambda a, b: ladder.reference(a, b).relu())

# %% [markdown]
# ## A bias, which is a new argument
#
# A bias should be added in FP32, before the sum is rounded to FP16. By the time that `store` runs
# it is too late, so this time we replace the role above it, `drain`. Here it is as it stands:

# %%
from common.display.source import source_of

source_of(base.roles.drain)

# %% [markdown]
# Our drain is the same loop, but it hands each band of 32 FP32 values to a function, `finish`,
# which we can then write in several ways.

# %%
from common.device import half, memory, tcgen05, thread
from ladder.step00.accumulators import BAND
from ladder.step00.epilogue import release


@dsl.jit
def drain_into(finish, cta, tile, d, cursor, scale):
    geometry, accumulators = cta.roles.geometry, cta.roles.accumulators
    row = tile.row * geometry.tile_m + cta.rank * geometry.a_rows + thread.index()
    warp_lanes = (thread.index() // thread.WARP * thread.WARP) << 16

    for turn in dsl.range_constexpr(geometry.tile_n // BAND):
        column = accumulators.band(geometry, turn, cursor.parity) * BAND
        values = tcgen05.load(d + warp_lanes + column, BAND)
        tcgen05.wait_for_loads()
        if dsl.const_expr(turn + 1 == accumulators.bands_before_release(geometry)):
            release(cta, cursor)
        finish(cta, row, tile.column * geometry.tile_n + column, values, scale)
        thread.sync_warp()


def activate(cta, column, values, scale):
    """relu(scale × value + bias), for 16 values from `column` on."""
    # A tile may reach past C. Those values are never stored, but their bias must not be read.
    first = cta.args.bias + 4 * dsl.Int64(dsl.min(column, cta.args.c_columns - 16))
    biases = []
    for four in range(4):
        load = "ld.global.nc.v4.f32 $out, [$at];"
        biases += dsl.ptx(load, out=[dsl.Float32] * 4, at=first + 16 * four)
    return [
        larger(x * scale + bias, dsl.Float32(0)) for x, bias in zip(values, biases, strict=True)
    ]


def larger(x, y):
    return dsl.ptx("max.f32 $out, $x, $y;", out=dsl.Float32, x=x, y=y, pure=True)


def finish_in_fp16(cta, row, column, values, scale):
    left = activate(cta, column, values[:16], scale)
    right = activate(cta, column + 16, values[16:], scale)
    cta.roles.store(cta, row, column, half.pack(left + right, dsl.Float32(1), cta.roles.output))


# %% [markdown]
# The kernel reads `cta.args.bias`, so the step must declare it. `arguments` gives, for each new
# argument, a function that makes an example of it from M, N and K. `verify` uses the example, and a
# call is checked against its shape and type. The reference gets the arguments by name.
#
# This time the step *carries* its reference. So `verify`, `count`, and the check in the emulator
# that every edited step must pass before it meets a GPU, all know what to expect. Our `activate`
# reads the bias 16 values at a time, so the bias is padded to a multiple of 16, as C's rows are.


# %%
def padded(n):
    return (n + 15) // 16 * 16


def layer(a, b, bias):
    return (ladder.reference(a, b) + bias[: b.shape[0]]).relu()


def drain_to_fp16(cta, tile, d, cursor, scale):
    drain_into(finish_in_fp16, cta, tile, d, cursor, scale)


with_bias = base.but(
    name="bias + ReLU",
    drain=drain_to_fp16,
    arguments={"bias": lambda m, n, k: torch.randint(-200, 200, (padded(n),)) / 4},
    reference=layer,
)
with_bias.verify()

# %% [markdown]
# ## Write C as NVFP4
#
# The next layer multiplies along our N, so each 16 neighbouring values of a row need one block
# scale. We are in luck: a thread holds 32 neighbouring values of one row, which is two whole
# blocks, so it can find each block's largest value without asking any other thread.
#
# **Predict.** step06 writes 2 bytes for each value of C. How many will this kernel write?
#
# <details><summary>Answer</summary>
#
# Half a byte for the code, and one byte of scale for every 16 values: 9/16 of a byte. That is 28%
# of FP16's, and the quantiser's own pass over C is gone as well.
#
# </details>
#
# The block's scale is its largest value divided by 6, rounded to E4M3. Each value is then divided
# by that scale and rounded to E2M1, which Blackwell does for two values in one instruction. We fix
# the tensor scale at 1. A real model would pass a calibrated one as a further argument.


# %%
def quantise_block(values):
    """16 values that are not negative, to two words of codes and the byte of their scale."""
    top = values[0]
    for value in values[1:]:
        top = larger(top, value)
    wanted = dsl.Float32(dsl.select_(top == 0, 1.0, larger(top / 6, dsl.Float32(2**-9))))
    to_e4m3 = "cvt.rn.satfinite.e4m3x2.f32 $out, $x, $x;"
    byte = dsl.Int32(dsl.ptx(to_e4m3, out=dsl.Int16, x=wanted)) & 0xFF
    to_f32 = "{ .reg .b16 low, high; mov.b32 {low, high}, $pair; cvt.f32.f16 $out, low; }"
    scale = dsl.ptx(to_f32, out=dsl.Float32, pair=half.from_e4m3(byte))

    to_e2m1 = """{
    .reg .b8 codes;
    cvt.rn.satfinite.e2m1x2.f32 codes, $odd, $even;
    cvt.u32.u8 $out, codes;
    }"""
    words = [dsl.Int32(0), dsl.Int32(0)]
    for pair in range(8):
        even, odd = values[2 * pair] / scale, values[2 * pair + 1] / scale
        words[pair // 4] |= dsl.ptx(to_e2m1, out=dsl.Int32, even=even, odd=odd) << pair % 4 * 8
    return words, byte


def finish_in_nvfp4(cta, row, column, values, scale):
    for first in (0, 16):
        words, byte = quantise_block(
            activate(cta, column + first, values[first : first + 16], scale)
        )
        block = (dsl.Int64(row) * cta.args.c_columns + column + first) >> 4
        inside = (row < cta.args.m) & (column + first < cta.args.c_columns)
        codes, scales = cta.args.codes + 8 * block, cta.args.scales + block
        dsl.ptx("@$ok st.global.v2.b32 [$at], $words;", ok=inside, at=codes, words=words)
        dsl.ptx("@$ok st.global.u8 [$at], $byte;", ok=inside, at=scales, byte=byte)


def drain_to_nvfp4(cta, tile, d, cursor, scale):
    drain_into(finish_in_nvfp4, cta, tile, d, cursor, scale)


# %% [markdown]
# The kernel now writes two arguments and leaves C alone. A reference says so by returning a
# dictionary, with the right value of each. Bytes are compared exactly, so a pass means that the
# kernel gives the very bytes of `ladder.quantize`. A block is 16 values, so the padding is written
# too, and there the product is 0.


# %%
def quantised_layer(a, b, bias, codes, scales):
    product = torch.nn.functional.pad(ladder.reference(a, b), (0, len(bias) - b.shape[0]))
    right = ladder.quantize((product + bias).relu(), tensor_scale=1.0)
    return {"codes": right.codes, "scales": right.scales.view(torch.uint8)}


to_nvfp4 = with_bias.but(
    name="bias + ReLU to NVFP4",
    drain=drain_to_nvfp4,
    arguments={
        "codes": lambda m, n, k: torch.zeros(m, padded(n) // 2, dtype=torch.uint8),
        "scales": lambda m, n, k: torch.zeros(m, padded(n) // 16, dtype=torch.uint8),
    },
    reference=quantised_layer,
)
to_nvfp4.verify()

# %% [markdown]
# ## Two layers, with no pass between them
#
# The extra arguments go to a call by name. What the first layer wrote is the second one's A.

# %%
torch.manual_seed(0)
x, first, second = torch.randn(64, 96), torch.randn(128, 96) / 10, torch.randn(32, 128) / 10
bias = torch.randn(128)
codes, scales = torch.empty(64, 64, dtype=torch.uint8), torch.empty(64, 8, dtype=torch.uint8)

to_nvfp4(ladder.quantize(x), ladder.quantize(first), bias=bias, codes=codes, scales=scales)
hidden = ladder.NVFP4Tensor(codes, scales.view(torch.float8_e4m3fn))
y = base(hidden, ladder.quantize(second))

exact = (x @ first.T + bias).relu() @ second.T
print(
    f"{(y - exact).norm() / exact.norm():.0%} from the network in FP32, with four tensors in NVFP4"
)

# %% [markdown]
# ## What did it cost?
#
# Fusing trades traffic for instructions. Here are both, for one tile:

# %%
from common.display.style import BLUE, canvas

steps = [base, with_bias, to_nvfp4]
counted = [step.count(256, 256, 96) for step in steps]
picture, whole = canvas("What one tile costs", 2.4, "Counted in the emulator at 256×256×96.")
whole.remove()
panels = {
    "global_store_sectors": "32-byte sectors touched by stores",
    "instructions": "instructions",
}
for axes, counter in zip(picture.subplots(1, 2, sharey=True), panels, strict=True):
    bars = axes.barh([step.name for step in steps], [each[counter] for each in counted], color=BLUE)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set(xlabel=panels[counter], xticks=[], ylim=(2.6, -0.6))
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)
picture

# %% [markdown]
# The last kernel writes 28% of the bytes, and yet its stores touch *more* sectors. Each lane stores
# 8 bytes of codes and then 1 byte of scale, and a store of any size touches a whole sector. This is
# the fault that [notebook 04](../04_wide_stores.ipynb) mended, and the cure is the same: keep four
# blocks' codes in registers, and store them as 32 bytes. That would make a good next step of your
# own.
#
# The epilogue's extra instructions run beside the next tile's MMAs, so with a long K they may cost
# nothing. Only the first two bands hold those MMAs up.
#
# ## Take it home
#
# `export` writes any step, edited or not, as one file of CuTe DSL that needs nothing of this
# project. It compiles the file first, and writes it only if its instructions are the step's. For a
# step of the ladder, the command is `ladder export 09 --out kernel.py`.
#
# This cell leaves `bias_relu.py` beside the notebook. Once you have edited that file, `export`
# refuses to replace it.

# %%
from pathlib import Path

path = Path("bias_relu.py")
try:
    with_bias.export(path)
except FileExistsError as kept:
    print(kept)
text = path.read_text(encoding="utf-8")
print(text.split(3 * '"')[1])
print(f"{len(text.splitlines()):,} lines. Our own code is among them:\n")
print(text[text.index("def activate") :].partition("\n\n\n")[0])

# %% [markdown]
# The roles and the geometry are gone, and their values are constants at the top of the file.
# `python bias_relu.py --emulate` checks it after an edit. [Exporting](../../docs/exporting.md) has
# the rest.

# %% [markdown]
# None of these kernels has run on a GB300. They are right in the emulator, which runs their PTX.
#
# ---
#
# ← [Find a race](races.ipynb) ·
# [The map](../README.md) ·
# [Your own weights](own_weights.ipynb) →
