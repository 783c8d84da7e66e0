// Small kernels that are right, and with -DBUG=1 each break one rule of the memory model.
// A line marked `blamed` must be named by the fault. tests/emulator/races.py launches them.
typedef unsigned u32;
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
#define DEVICE __device__ __forceinline__
#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y)

DEVICE u32 at(const void* p) { return (u32)__cvta_generic_to_shared(p); }
DEVICE void init(void* b, u32 n) { PTX("mbarrier.init.shared.b64 [%0], %1;" :: "r"(at(b)), "r"(n)); }
DEVICE void arrive(void* b) { PTX("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at(b))); }
DEVICE void wait(void* b, u32 parity) {
  for (u32 done = 0; !done;)
    PTX("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
        : "=r"(done) : "r"(at(b)), "r"(parity));
}
DEVICE void proxy_fence() { PTX("fence.proxy.async.shared::cta;" ::); }
DEVICE void load(void* to, const void* from, u32 bytes, void* b) {
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(at(b)), "r"(bytes));
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :: "r"(at(to)), "l"(from), "r"(bytes), "r"(at(b)));
}
DEVICE int acquire(int* flag) {
  int seen;
  PTX("ld.acquire.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(flag));
  return seen;
}

#ifndef ONLY_HELPERS
KERNEL(lanes_exchange) {
  __shared__ float tile[32];
  int t = threadIdx.x;
  tile[t] = x[t];  // blamed
  if (!BUG) __syncwarp();
  y[t] = tile[31 - t];
}

KERNEL(lanes_shift_in_place) {
  int t = threadIdx.x;
  y[t] = x[t];
  __syncwarp();
  float next = y[(t + 1) % 32];  // blamed
  next += y[t] - x[t];
  if (!BUG) __syncwarp();
  y[t] = next;
}

KERNEL(half_warps_meet) {
  __shared__ float tile[32];
  int t = threadIdx.x;
  tile[t] = x[t];  // blamed
  __syncwarp(t < 16 ? 0xffff : 0xffff0000);
  y[t] = tile[t ^ (BUG ? 16 : 8)];
}

KERNEL(one_lane_signals) {
  __shared__ float tile[32];
  __shared__ long long full;
  int t = threadIdx.x;
  if (t == 0) init(&full, 1);
  __syncthreads();
  if (t < 32) {
    tile[t] = x[t];  // blamed
    if (!BUG) __syncwarp();
    if (t == 0) arrive(&full);
  } else {
    wait(&full, 0);
    y[t - 32] = tile[t - 32];
  }
}

KERNEL(lanes_store_to_one_word) {
  y[0] = x[BUG ? threadIdx.x : 0];  // blamed
}

KERNEL(volatile_for_a_barrier) {
  __shared__ volatile float tile[64];
  int t = threadIdx.x;
  tile[t] = x[t];
  __syncthreads();
  float sum = tile[t] + tile[t ^ 32];  // blamed
  if (!BUG) __syncthreads();
  tile[t] = sum;
  __syncthreads();
  y[t] = tile[t];
}

KERNEL(volatile_flag) {
  __shared__ float value;
  __shared__ volatile int flag;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    value = x[7];  // blamed
    if (!BUG) __threadfence_block();
    flag = 1;
  } else if (threadIdx.x == 32) {
    while (!flag) {}
    __threadfence_block();
    y[0] = value;
  }
}

KERNEL(warps_share_global_memory) {
  int t = threadIdx.x;
  y[64 + t] = x[t];  // blamed
  if (!BUG) __syncthreads();
  y[t] = y[64 + (t ^ 32)];
}

KERNEL(ctas_add_to_one_word) {
  if (BUG) y[0] += x[blockIdx.x]; else atomicAdd(y, x[blockIdx.x]);  // blamed
}

KERNEL(narrow_atomics) {
  if (BUG) atomicAdd_block(y, x[blockIdx.x]); else atomicAdd(y, x[blockIdx.x]);  // blamed
}

KERNEL(read_beside_atomics) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  if (threadIdx.x >= 32) __nanosleep(9000);
  atomicAdd(&total, 1);  // blamed
  if (BUG) __syncwarp(); else __syncthreads();
  if (threadIdx.x == 63) y[0] = total;
}

// CTA 0 hands y[1] to CTA 1. `before` and `after` are the fences on each side of the flag.
#define HAND_OVER(before, after)                                                  \
  int* flag = (int*)(y + 512);                                                    \
  if (blockIdx.x == 0) { y[1] = x[7]; before; atomicExch(flag, 1); }              \
  else { while (!atomicAdd(flag, 0)) {} after; y[0] = y[1]; }

KERNEL(flag_without_a_release) { HAND_OVER(if (!BUG) __threadfence(), __threadfence()) }  // blamed
KERNEL(flag_without_an_acquire) { HAND_OVER(__threadfence(), if (!BUG) __threadfence()) }  // blamed
KERNEL(flag_with_a_narrow_fence) {
  HAND_OVER(BUG ? __threadfence_block() : __threadfence(), __threadfence())  // blamed
}

KERNEL(unrelated_flag) {
  int* flags = (int*)(y + 512);
  if (blockIdx.x == 0) {
    y[1] = x[7];  // blamed
    PTX("st.release.gpu.b32 [%0], 1;" :: "l"(flags + BUG));
    if (BUG) PTX("st.relaxed.gpu.b32 [%0], 1;" :: "l"(flags));
  } else {
    while (!acquire(flags)) {}
    y[0] = y[1];
  }
}

KERNEL(waits_for_too_few) {
  int* count = (int*)(y + 512);
  if (blockIdx.x < 3) {
    y[8 + blockIdx.x] = x[blockIdx.x];  // blamed
    PTX("red.release.gpu.add.s32 [%0], 1;" :: "l"(count));
  } else {
    __nanosleep(20000);  // So all three are there, and only the wait is wrong.
    while (acquire(count) < 3 - BUG) {}
    y[0] = y[8] + y[9] + y[10];
  }
}

KERNEL(last_cta_adds_up) {
  __shared__ bool last;
  int t = threadIdx.x;
  y[64 + 64 * blockIdx.x + t] = x[64 * blockIdx.x + t];  // blamed
  if (!BUG) __syncthreads();
  if (t == 0) {
    __threadfence();
    last = atomicAdd((int*)(y + 512), 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (last) y[t] = y[64 + t] + y[128 + t] + y[192 + t];
}

KERNEL(spin_lock) {
  int* lock = (int*)(y + 512);
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  y[0] += x[blockIdx.x];  // blamed
  if (!BUG) __threadfence();
  atomicExch(lock, 0);
}

KERNEL(relaxed_cluster_barrier) {
  __shared__ float tile[32];
  u32 t = threadIdx.x, peer;
  tile[t] = x[32 * blockIdx.x + t];  // blamed
  if (!BUG) PTX("fence.acq_rel.cluster;" ::);
  PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);
  PTX("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(peer) : "r"(at(tile + t)), "r"(blockIdx.x ^ 1));
  PTX("ld.shared::cluster.f32 %0, [%1];" : "=f"(y[32 * blockIdx.x + t]) : "r"(peer));
  PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::);
}

KERNEL(narrow_arrival_at_a_peer) {
  __shared__ float tile[32];
  __shared__ long long full;
  u32 t = threadIdx.x, peer;
  if (t == 0) init(&full, 32);
  PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::);
  PTX("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(peer) : "r"(0), "r"(blockIdx.x ^ 1));
  u32 slot = peer + (at(tile + t) & 0xffffff), barrier = peer + (at(&full) & 0xffffff);
  PTX("st.shared::cluster.f32 [%0], %1;" :: "r"(slot), "f"(x[32 * blockIdx.x + t]));  // blamed
  PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" :: "r"(barrier));
  wait(&full, 0);
  if (!BUG) PTX("fence.acq_rel.cluster;" ::);
  y[32 * blockIdx.x + t] = tile[t];
  PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::);
}

KERNEL(global_store_then_tma) {
  __shared__ alignas(128) float tile[32];
  __shared__ long long full;
  int t = threadIdx.x;
  if (t == 0) init(&full, 1);
  y[32 + t] = x[t];  // blamed
  if (BUG) proxy_fence(); else PTX("fence.proxy.async;" ::);
  __syncthreads();
  if (t == 0) load(tile, y + 32, 128, &full);
  wait(&full, 0);
  y[t] = tile[t];
}

KERNEL(tma_store_only_read) {
  __shared__ alignas(128) float tile[32];
  int t = threadIdx.x;
  tile[t] = x[t];
  proxy_fence();
  __syncthreads();
  if (t == 0) {
    PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;" :: "l"(y + 32), "r"(at(tile)));  // blamed
    PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::);
    if (!BUG) PTX("cp.async.bulk.wait_group 0;" ::);
  }
  __syncthreads();
  y[t] = y[32 + t];
}

KERNEL(read_then_tma_refill) {
  __shared__ alignas(128) float tile[32];
  __shared__ long long full, empty;
  int t = threadIdx.x;
  if (t == 0) { init(&full, 1); init(&empty, 32); proxy_fence(); }
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 4; i++) {
    if (t == 32) { wait(&empty, ~i & 1); load(tile, x + 32 * i, 128, &full); }
    if (t < 32) {
      wait(&full, i & 1);
      float value = tile[t];  // blamed
      if (!BUG) proxy_fence();
      arrive(&empty);
      sum += value;
    }
  }
  if (t < 32) y[t] = sum;
}

KERNEL(shuffle_outside_the_mask) {
  int t = threadIdx.x;
  if (t < 16) y[t] = __shfl_sync(0xffff, x[t], t + (BUG || t < 8 ? 8 : -8));  // blamed
}

// Without `.aligned`, threads may meet at one barrier from different instructions.
#define MEET_FROM_BRANCHES(odd)                                                            \
  int t = threadIdx.x;                                                                     \
  if (odd) { y[t] = x[t]; if (BUG) PTX("bar.sync 0;" ::); else PTX("barrier.sync 0;" ::); } \
  else { if (BUG) PTX("bar.sync 0; " ::); else PTX("barrier.sync 0; " ::); y[t] = x[t]; }

KERNEL(barrier_in_each_branch) { MEET_FROM_BRANCHES(t % 2) }  // blamed
KERNEL(barrier_in_each_warp) { MEET_FROM_BRANCHES(t / 32) }  // blamed

KERNEL(barrier_skipped) {
  int t = threadIdx.x;
  if (!BUG && t >= 16) return;
  if (t < 16) __syncthreads();  // blamed
  y[t] = x[t];
}
#endif
