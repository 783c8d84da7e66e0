// An NVFP4 GEMM for a GB300 or a B200 in CUDA C++: the kernel of basics 9, on a 128 x 128 tile.
// It has run only in the emulator. docs/kernels.md shows how ladder.as_step launches it.
#include <cuda.h>
#include <cuda_fp16.h>
#include <stdint.h>

constexpr int TILE = 128, STAGE_K = 256, MMA_K = 64, MMAS = STAGE_K / MMA_K;
constexpr int CODE_BYTES = TILE * STAGE_K / 2, ATOM_BYTES = 512, SCALE_BYTES = MMAS * ATOM_BYTES;
constexpr int STAGE_BYTES = 2 * (CODE_BYTES + SCALE_BYTES), TMEM_COLUMNS = 256;
constexpr int MMA_WARP = 4, LOAD_WARP = 5;
// E2M1 by E2M1, with UE4M3 scales, for M = N = TILE.
constexpr uint32_t INSTRUCTION = 1 << 7 | 1 << 10 | TILE / 8 << 17 | TILE / 128 << 27;

__device__ uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ bool elect() {
  uint32_t chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

__device__ void wait(uint64_t* barrier, int parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
               "@!p bra again; }" ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

__device__ void commit(uint64_t* barrier) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
               ::"r"(shared_address(barrier)) : "memory");
}

__device__ void fence_after_wait() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

__device__ void meet() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  __syncthreads();
  fence_after_wait();
}

__device__ void load_codes(uint32_t to, const CUtensorMap* map, int stage, int tile, uint32_t ready) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(map), "r"(stage * STAGE_K / 2), "r"(tile * TILE), "r"(ready) : "memory");
}

__device__ void load_scales(uint32_t to, const CUtensorMap* map, int stage, int tile, uint32_t ready) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %2, %3, %4}], [%5];"
               ::"r"(to), "l"(map), "r"(0), "r"(stage * MMAS), "r"(tile), "r"(ready) : "memory");
}

// A shared-memory descriptor, for groups of eight rows that are `row_bytes` wide.
__device__ uint64_t describe(uint32_t address, int row_bytes, uint64_t swizzle) {
  return (address >> 4 & 0x3FFF) | uint64_t(8 * row_bytes >> 4) << 32 | 1ull << 46 | swizzle << 61;
}

__device__ void copy_scales(uint32_t column, uint32_t atom) {
  asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;"
               ::"r"(column), "l"(describe(atom, 16, 0)) : "memory");
}

__device__ void mma(uint32_t d, uint32_t a, uint32_t b, uint32_t a_scales, uint32_t b_scales, int adds) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %6, 0;"
               "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16"
               " [%0], %1, %2, %3, [%4], [%5], p; }"
               ::"r"(d), "l"(describe(a, 128, 2)), "l"(describe(b, 128, 2)), "n"(INSTRUCTION),
               "r"(a_scales), "r"(b_scales), "r"(adds) : "memory");
}

template <int SLOTS>
__global__ void __launch_bounds__(192) gemm(
    const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap a_scales,
    const float* a_tensor_scale,
    const __grid_constant__ CUtensorMap b, const __grid_constant__ CUtensorMap b_scales,
    const float* b_tensor_scale,
    __half* c, int m, int n, int k) {
  extern __shared__ __align__(1024) uint8_t ring[];
  __shared__ uint64_t ready[SLOTS], free_[SLOTS], done;
  __shared__ uint32_t tmem_address;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), stages = (k + STAGE_K - 1) / STAGE_K;

  if (threadIdx.x == 0) {
    for (int i = 0; i <= 2 * SLOTS; i++) {
      uint64_t* barrier = i < SLOTS ? ready + i : i < 2 * SLOTS ? free_ + i - SLOTS : &done;
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncwarp();
  if (warp == 0) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                 "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
                 ::"r"(shared_address(&tmem_address)), "n"(TMEM_COLUMNS) : "memory");
  }
  meet();
  const uint32_t tmem = tmem_address;

  if (warp == LOAD_WARP) {
    if (elect()) {
      for (int stage = 0; stage < stages; stage++) {
        const int slot = stage % SLOTS, lap = stage / SLOTS;
        const uint32_t at = shared_address(ring) + slot * STAGE_BYTES, full = shared_address(ready + slot);
        wait(free_ + slot, (lap + 1) % 2);
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     ::"r"(full), "n"(STAGE_BYTES) : "memory");
        load_codes(at, &a, stage, blockIdx.y, full);
        load_codes(at + CODE_BYTES, &b, stage, blockIdx.x, full);
        load_scales(at + 2 * CODE_BYTES, &a_scales, stage, blockIdx.y, full);
        load_scales(at + 2 * CODE_BYTES + SCALE_BYTES, &b_scales, stage, blockIdx.x, full);
      }
    }
  } else if (warp == MMA_WARP) {
    if (elect()) {
#pragma unroll 1
      for (int stage = 0; stage < stages; stage++) {
        const int slot = stage % SLOTS, lap = stage / SLOTS;
        const uint32_t at = shared_address(ring) + slot * STAGE_BYTES, scales = at + 2 * CODE_BYTES;
        wait(ready + slot, lap % 2);
        fence_after_wait();
#pragma unroll
        for (int i = 0; i < MMAS; i++) {
          const uint32_t a_column = tmem + TILE + 4 * i, b_column = a_column + 4 * MMAS;
          copy_scales(a_column, scales + i * ATOM_BYTES);
          copy_scales(b_column, scales + SCALE_BYTES + i * ATOM_BYTES);
          mma(tmem, at + i * MMA_K / 2, at + CODE_BYTES + i * MMA_K / 2, a_column, b_column, stage + i);
        }
        commit(free_ + slot);
      }
      commit(&done);
    }
  } else {
    const float scale = *a_tensor_scale * *b_tensor_scale;
    const int row = blockIdx.y * TILE + threadIdx.x;
    wait(&done, 0);
    fence_after_wait();
    for (int offset = 0; offset < TILE; offset += 8) {
      float s[8];
      __syncwarp();
      asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
                   "tcgen05.wait::ld.sync.aligned;"
                   : "=f"(s[0]), "=f"(s[1]), "=f"(s[2]), "=f"(s[3]), "=f"(s[4]), "=f"(s[5]),
                     "=f"(s[6]), "=f"(s[7])
                   : "r"(tmem + (32 * warp << 16) + offset) : "memory");
      __align__(16) __half2 pairs[4];
      for (int i = 0; i < 4; i++) pairs[i] = __floats2half2_rn(s[2 * i] * scale, s[2 * i + 1] * scale);
      const int column = blockIdx.x * TILE + offset;
      if (row < m && column < n) *(uint4*)(c + int64_t(row) * n + column) = *(uint4*)pairs;
    }
  }

  __syncwarp();
  meet();
  if (warp == 0) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;"
                 ::"r"(tmem), "n"(TMEM_COLUMNS) : "memory");
  }
}
