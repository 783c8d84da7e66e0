from ladder.step27.geometry import StreamingGeometry

# Half the rows make twice the CTAs, and each needs twice the stages for the same bytes.
solution = StreamingGeometry(tile_m=32, tile_n=8, stages=32)
