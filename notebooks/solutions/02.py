from ladder.step00.geometry import Geometry

# A straddling MMA reads two stages of codes at once. Scales leave their slot for TMEM, so one does.
solution = Geometry(operand_k=256, operand_stages=2, scale_stages=1)
