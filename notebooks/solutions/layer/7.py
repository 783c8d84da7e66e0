# 128 CTAs and a small enough share of x leave only two strips. A slot then takes 3200 bytes, of
# which 1152 are weights, so 15 slots fit. Each team has one in use, so few teams are best.
from ladder.layer import portable_tilings

solution = portable_tilings.tiling(tokens=16, strips=2, teams=3, stages=5)
