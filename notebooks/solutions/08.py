from common.sizes import round_up
from ladder.step02.group import even_mmas
from ladder.step07.plan import WholeMmas


class ShortTail(WholeMmas):
    def __call__(self, geometry, k):
        return round_up(k, 64)  # A group is a multiple of 64 too.

    def tail(self, geometry, tail_k):
        return even_mmas(tail_k, 64, geometry.scale_k)


solution = ShortTail()
