# The 129th token doubles the starter's tiles. A tile of 144 tokens takes them all at once. With one
# warpgroup there are 64 such tiles, and a split of 2 gives nearly every SM one CTA.
from dataclasses import replace

from ladder.layer import tilings

solution = replace(tilings.split(144, consumers=1), split=2)
