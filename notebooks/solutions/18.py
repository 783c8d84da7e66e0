import math


def stages(ctas, bytes_a_second, round_trip):
    stage_bytes = 128 * 128 * 9 // 16
    return 1 + math.ceil(bytes_a_second * round_trip / (ctas * stage_bytes))


solution = stages
