from common.device import dsl


def decode(word):
    word = dsl.Uint32(word)
    at_the_top = [word << 12, word << 8, word << 4, word]
    # BF16's exponent ends at bit 7, so the code's exponent goes to bits 8–7 and its mantissa to 6.
    return [bits & 0x80008000 | (bits & 0x70007000) >> 6 for bits in at_the_top]


solution = decode
