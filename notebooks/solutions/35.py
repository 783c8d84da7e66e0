def choose(tiles, gpcs):
    fits = [split for split in range(1, 9) if sum(sms // split for sms in gpcs) >= tiles]
    return max(fits, default=1)


solution = choose
