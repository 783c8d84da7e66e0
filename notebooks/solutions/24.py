from common.device import counter, dsl
from ladder.step21.loader import only_load
from ladder.step24.producers import expand_row


@dsl.jit
def produce(cta, warp):
    args = cta.args
    if warp == 0:
        only_load(cta, warp)
    else:
        first = args.head_rows + 4 * counter.claim(args.counters)
        while first < args.b_rows:
            for row in range(first, dsl.min(first + 4, args.b_rows)):
                expand_row(cta, row)
            first = args.head_rows + 4 * counter.claim(args.counters)


solution = produce
