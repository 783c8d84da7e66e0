from common.device import dsl
from ladder.step00.output import place_in_c


@dsl.jit
def store(cta, row, column, pairs):
    policy = dsl.ptx("createpolicy.fractional.L2::evict_first.b64 $out;", out=dsl.Int64, pure=True)
    for first in dsl.range_constexpr(0, len(pairs), 4):
        address, inside = place_in_c(cta, row, column, first)
        if inside:
            dsl.ptx(
                "st.global.L1::no_allocate.L2::cache_hint.v4.b32 [$at], $words, $policy;",
                at=address,
                words=pairs[first : first + 4],
                policy=policy,
            )


solution = store
