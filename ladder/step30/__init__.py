"""Join several pairs in one cluster, which loads each panel of A and of B once for all of them.

Steps 30 to 33 teach the ideas of GEMM³ (github.com/vincentzed/gemm3), one at a time.
"""

from dataclasses import replace

from ladder import step09
from ladder.step30.cluster import gemm_in_clusters, load_operand_slices, load_scale_slices
from ladder.step30.patches import Patches
from ladder.step30.roles import ClusterRoles

STEP = step09.STEP.but(
    title="Wider clusters",
    skeleton=gemm_in_clusters,
    load_operands=load_operand_slices,
    load_scales=load_scale_slices,
    schedule=Patches(rows=4, columns=2),
)
STEP = replace(STEP, roles=ClusterRoles(**vars(STEP.roles))).of_folder(__name__)
