"""Seven GEMMs from NVIDIA's and FlashInfer's packages, each behind one calling convention.

Every witness is a `@cute.jit` function of (a, b, a_scales, b_scales, c, alpha, stream), all but
the last being pointers, for a fixed shape. Only host glue is here: the kernels are not touched.
"""

import importlib
import sys
import types
from pathlib import Path
from unittest import mock

import cutlass
from cuda.bindings.driver import CUstream
from cutlass import cute

SITE = Path(__file__).parents[2] / ".witnesses"
OPERATORS = "cutlass.operators.providers.cutedsl.gemm.implementations"
FLASHINFER = "flashinfer.gemm.kernels"
NVIDIA_EXAMPLES = "flashinfer.data.cutlass.examples.python.CuTeDSL.blackwell"
CLUSTERS = 2
BLOCK = 16


def leaf_module(name):
    """Import one file, and not its packages' __init__.py, which need a GPU and more packages."""
    words = name.split(".")
    for depth in range(1, len(words)):
        package = types.ModuleType(".".join(words[:depth]))
        package.__path__ = [str(SITE.joinpath(*words[:depth]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


def matrix(pointer, rows, columns):
    """Row-major, as (rows, columns, batch)."""
    layout = cute.make_layout((rows, columns, 1), stride=(columns, 1, rows * columns))
    return cute.make_tensor(pointer, layout)


def as_host_function(launch):
    @cute.jit
    def host(a, b, a_scales, b_scales, c, alpha, stream: CUstream):
        launch(a, b, a_scales, b_scales, c, alpha, stream)

    return host


def block_scaled(gemm, m, n, k, takes_alpha):
    def launch(a, b, a_scales, b_scales, c, alpha, stream):
        # These kernels take only the address from a tensor of scales.
        x, y, factor = (
            cute.make_tensor(p, cute.make_layout(1)) for p in (a_scales, b_scales, alpha)
        )
        tensors = [matrix(a, m, k), matrix(b, n, k), x, y, matrix(c, m, n)]
        gemm(*tensors, *[factor][:takes_alpha], CLUSTERS, stream)

    return as_host_function(launch)


def dense(gemm, m, n, k, *extra):
    def launch(a, b, a_scales, b_scales, c, alpha, stream):
        views = (
            (a, (1, m, k), (m * k, k, 1)),
            (b, (1, k, n), (n * k, 1, k)),
            (c, (1, m, n), (m * n, n, 1)),
        )
        tensors = [
            cute.make_tensor(p, cute.make_layout(shape, stride=by)) for p, shape, by in views
        ]
        gemm(*tensors, *extra, stream)

    return as_host_function(launch)


def sm100(m, n, k):
    module = leaf_module(f"{OPERATORS}.sm100_dense_blockscaled_static_persistent_impl")
    gemm = module.PersistentDenseBlockScaledGemmKernel(BLOCK, (256, 128), (2, 1))
    k_major = cute.nvgpu.OperandMajorMode.K
    layouts = (k_major, k_major, cutlass.tensor_utils.LayoutEnum.ROW_MAJOR)

    def launch(a, b, a_scales, b_scales, c, alpha, stream):
        shape = tuple(map(cutlass.Int32, (m, n, k, 1)))
        gemm(a, b, a_scales, b_scales, c, layouts, shape, CLUSTERS, stream)

    return as_host_function(launch)


def sm100_fi(m, n, k):
    module = leaf_module(f"{FLASHINFER}.dense_blockscaled_gemm_sm100")
    gemm = module.Sm100BlockScaledPersistentDenseGemmKernel(BLOCK, (256, 256), (2, 2))
    return block_scaled(gemm, m, n, k, takes_alpha=True)


def sm103_nv(m, n, k, cluster=(2, 1)):
    module = leaf_module(f"{NVIDIA_EXAMPLES}.sm103_dense_blockscaled_gemm_persistent")
    gemm = module.Sm103BlockScaledPersistentDenseGemmKernel(BLOCK, (256, 256), cluster, True)
    return block_scaled(gemm, m, n, k, takes_alpha=False)


def sm103_nv_wide(m, n, k):
    """In clusters of 16 CTAs, which multicast A, B and both kinds of scale."""
    return sm103_nv(m, n, k, cluster=(4, 4))


def sm120(m, n, k):
    leaf_module("flashinfer.cute_dsl.utils")
    module = leaf_module(f"{FLASHINFER}.dense_blockscaled_gemm_sm120_b12x")
    return block_scaled(
        module.DenseGemmKernel(BLOCK, (128, 128), (1, 1)), m, n, k, takes_alpha=True
    )


def clc(m, n, k):
    module = leaf_module(f"{OPERATORS}.sm100_persistent_impl")
    scheduler = module.PersistentTileSchedulerType.CLC
    gemm = module.PersistentDenseGemmKernel(
        cutlass.Float32, True, (256, 128), (2, 1), True, scheduler, lambda value: value
    )
    return dense(gemm, m, n, k)


def sm90(m, n, k):
    module = leaf_module(f"{OPERATORS}.sm90_static_persistent_impl")
    gemm = module.Sm90StaticPersistentGemmKernel(cutlass.Float32, (128, 128), (2, 1))
    return dense(gemm, m, n, k, CLUSTERS)


def frost(m, n, k):
    generated = _generate_frost(m, n, k)

    def launch(a, b, a_scales, b_scales, c, alpha, stream):
        def view(pointer, rows, columns):
            rows, columns = cutlass.Int64(rows), cutlass.Int64(columns)
            return matrix(pointer, rows, cute.assume(columns, 16))

        packed = k // 2  # It counts pairs of codes.
        sizes = (m, n, k, 1, packed, 1, m * packed, packed, 1, n * packed, n, 1, m * n)
        generated(
            tuple(map(cutlass.Int64, sizes)),
            *(
                view(cute.recast_ptr(p, dtype=cutlass.Float4E2M1FNx2), r, packed)
                for p, r in ((a, m), (b, n))
            ),
            view(a_scales, m, k // BLOCK),
            view(b_scales, n, k // BLOCK),
            view(c, m, n),
            stream,
        )

    return as_host_function(launch)


def _generate_frost(m, n, k):
    """cuDNN writes this kernel from a graph, for the GPU that it finds. Tell it of a GB300."""
    sys.path.append(str(SITE))
    import cudnn
    from cudnn.frost import compiled_cache, device, occupancy

    facts = {
        "is_available": True,
        "resolve_device": 0,
        "current_device": 0,
        "ambient_device": 0,
        "device_name": "GB300",
        "compute_capability": (10, 3),
        "multiprocessor_count": 152,
        "shared_memory_per_block_optin": 232_448,
        "oversized_shared_memory_per_block": 0,
        "l2_cache_bytes": 128 << 20,
    }
    answers = {name: mock.Mock(return_value=value) for name, value in facts.items()}
    with (
        mock.patch.multiple(device, **answers),
        mock.patch.object(occupancy, "max_active_clusters", return_value=CLUSTERS),
        mock.patch.object(compiled_cache, "compile_cached") as compile_cached,
    ):
        from cudnn.gemm.frost.sm100 import compiler
        from cudnn.gemm.frost.tile_config import CATALOG

        name = "CONFIG_sm103_128x256x384_128x256x48_cluster2x1_2ctamma"
        (config,) = (config for config in CATALOG if config.name == name)
        compiler.jit_from_cudnn_graph(_frost_graph(cudnn, m, n, k), config)
    return compile_cached.call_args.args[0]


def _frost_graph(cudnn, m, n, k):
    kinds = cudnn.data_type
    graph = cudnn.pygraph(
        io_data_type=kinds.BFLOAT16,
        intermediate_data_type=kinds.FLOAT,
        compute_data_type=kinds.FLOAT,
    )

    def operand(name, rows, order):
        def tensor(suffix, columns, **options):
            sizes, strides = [1, *(rows, columns)[order]], [rows * columns, *(columns, 1)[order]]
            return graph.tensor(name=name + suffix, dim=sizes, stride=strides, **options)

        swizzled = cudnn.tensor_reordering.F8_128x4
        return graph.block_scale_dequantize(
            input=tensor("", k, data_type=kinds.FP4_E2M1),
            descale=tensor(
                "_scales", k // BLOCK, data_type=kinds.FP8_E4M3, reordering_type=swizzled
            ),
            block_size=[1, BLOCK][order],
        )

    a, b = operand("a", m, slice(None)), operand("b", n, slice(None, None, -1))
    graph.matmul(A=a, B=b).set_output(True).set_data_type(kinds.BFLOAT16)
    return graph
