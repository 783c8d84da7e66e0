# The OR treats every scale as a normal number, with a leading 1. The bytes 0 to 7 are zero and the
# subnormals, which have none. A multiplication is what normalises them, so the first one stays.
from dataclasses import dataclass

from common.device import half
from ladder.layer import decoders


@dataclass(frozen=True)
class Mended(decoders.Bf16):
    def scale_pair(self, four, odd):
        bits = (four >> 4 if odd else four << 4) & 0x07F007F0  # The scales × 2⁻¹²⁰.
        return half.multiply_bf16(half.multiply_bf16(bits, 0x7F007F00), 0x77807780)  # 2¹²⁷, 2¹¹²


solution = Mended()
