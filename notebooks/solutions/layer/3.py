# Round on each of the three straight pieces, and take the least. The offsets are even, so a tie
# still goes to the even code.
from common.device import dsl


def convert(values):
    word = dsl.Int32(0)
    for index, value in enumerate(values):
        magnitude, code = dsl.ptx("abs.f32 $out, $v;", out=dsl.Float32, v=value), dsl.Int32(7)
        for slope, start in ((2.0, 0), (1.0, 2), (0.5, 4)):
            rounded = dsl.ptx("cvt.rni.s32.f32 $out, $v;", out=dsl.Int32, v=slope * magnitude)
            code = dsl.min(code, rounded + start)
        word |= (code + 8 * dsl.Int32(value < 0)) << 4 * index
    return word


solution = convert
