from ladder.step32.exercise import delay

# A drain has one tile's time, less its own work, to share among six pauses of four groups each.
# The emulator's clock decides what those come to, so close in on the limit by halving.
affordable, too_long = 50, 370
while too_long - affordable > 20:
    middle = (affordable + too_long) // 2
    affordable, too_long = (middle, too_long) if delay(middle) < 200 else (affordable, middle)

solution = affordable
