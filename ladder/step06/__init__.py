"""Promise ptxas exactly 224 threads (.reqntid), where it knew only an upper limit (.maxntid)."""

from ladder import step05

STEP = step05.STEP.but(title="Exact block size", exact_threads=True).of_folder(__name__)
