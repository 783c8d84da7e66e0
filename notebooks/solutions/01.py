from common.device import dsl


def one_lane():
    # The instruction exists to choose one lane, so ptxas needs no analysis to believe it.
    return dsl.ptx("elect.sync _|$out, 0xffffffff;", out=dsl.Boolean)


solution = one_lane
