from ladder.step10.geometry import Geometry

# Eight warps, with 64×64 of the tile each: 128 registers of sums, which only two warpgroups can
# afford. Their bands are 64 rows, so two boxes take 16 KB, and three stages still fit.
solution = Geometry(tile_m=256, mma_warps=8, stages=3, store_stages=2)
