// As races.cu, for hazards that have not been launched on a GPU: some would hang it.
// A line marked `blamed` must be named by the fault. tests/emulator/test_hazards.py runs them.
#define ONLY_HELPERS
#include "races.cu"

DEVICE void copy(void* to, const void* from) {
  PTX("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(at(to)), "l"(from));
}
DEVICE void sync_cluster() { PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::); }
DEVICE u32 in_peer(void* p) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(at(p)), "r"(blockIdx.x ^ 1));
  return address;
}

#if __CUDA_ARCH__ == 900
KERNEL(half_the_lanes_wait_for_copies) {
  __shared__ float tile[128];
  int t = threadIdx.x;
  for (int i = t; i < 128; i += 64) copy(tile + i, x + i);  // blamed
  PTX("cp.async.commit_group;" ::);
  if (!BUG || t % 2) PTX("cp.async.wait_group 0;" ::);
  __syncthreads();
  y[t] = tile[t ^ 32];
}

KERNEL(a_neighbours_copy) {
  __shared__ float tile[32];
  int t = threadIdx.x;
  copy(tile + t, x + t);  // blamed
  PTX("cp.async.wait_all;" ::);
  if (!BUG) __syncwarp();
  y[t] = tile[31 - t];
}

KERNEL(copies_counted_on_an_mbarrier) {
  __shared__ float tile[32];
  __shared__ long long full;
  int t = threadIdx.x;
  if (t == 0) init(&full, BUG ? 16 : 32);
  __syncthreads();
  if (t < 32) {
    copy(tile + t, x + t);  // blamed
    if (!BUG || t < 16) PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(at(&full)));
    PTX("cp.async.wait_all;" ::);
  } else {
    wait(&full, 0);
    y[t - 32] = tile[t - 32];
  }
}

KERNEL(copies_hold_an_mbarrier_back) {
  __shared__ float tile[32];
  __shared__ long long full;
  int t = threadIdx.x;
  if (t == 0) init(&full, 32);
  __syncthreads();
  if (t < 32) {
    copy(tile + t, x + t);  // blamed
    if (!BUG) PTX("cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(at(&full)));
    arrive(&full);
  } else {
    __nanosleep(9000);
    wait(&full, 0);
    y[t - 32] = tile[t - 32];
  }
}

KERNEL(an_onlooker_is_lapped) {
  __shared__ long long full, empty;
  int t = threadIdx.x;
  if (t == 0) { init(&full, 1); init(&empty, BUG ? 32 : 64); }
  __syncthreads();
  for (int i = 0; i < 3; i++) {
    if (t == 64) { wait(&empty, ~i & 1); __nanosleep(9000); arrive(&full); }
    if (t < 64) wait(&full, i & 1);  // blamed
    if (t < (BUG ? 32 : 64)) arrive(&empty);
  }
  y[t] = x[t];
}

KERNEL(onlookers_wait_for_each_copy) {
  __shared__ alignas(128) float tiles[96];
  __shared__ long long full;
  int t = threadIdx.x;
  if (t == 0) { init(&full, 1); proxy_fence(); }
  __syncthreads();
  for (int i = 0; i < 3; i++) {
    if (t == 0) { __nanosleep(2000); load(tiles + 32 * i, x + 32 * i, 128, &full); }
    wait(&full, i & 1);  // blamed
    if (!BUG) __syncthreads();
  }
  y[t] = tiles[t];
}

KERNEL(peer_has_not_started) {
  __shared__ int total;
  if (!BUG) sync_cluster();
  if (threadIdx.x == 0) PTX("st.shared::cluster.b32 [%0], 5;" :: "r"(in_peer(&total)));  // blamed
  sync_cluster();
  y[32 * blockIdx.x + threadIdx.x] = total;
}

KERNEL(peer_may_be_gone) {
  __shared__ float value;
  value = x[blockIdx.x];
  sync_cluster();
  if (blockIdx.x) __nanosleep(9000);
  else PTX("ld.shared::cluster.f32 %0, [%1];" : "=f"(y[threadIdx.x]) : "r"(in_peer(&value)));  // blamed
  if (!BUG) sync_cluster();
}

KERNEL(a_volatile_branch_is_no_poll) {
  __shared__ volatile int limit;
  int t = threadIdx.x;
  if (t == 0) limit = 0;
  __syncthreads();
  if (t == 63) limit = 64;  // blamed
  if (!BUG) __syncthreads();
  if (t < limit) y[t] = x[t];
}

KERNEL(a_poll_that_sleeps) {
  __shared__ float value;
  __shared__ volatile int flag;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    value = x[7];  // blamed
    __threadfence_block();
    flag = 1;
  } else if (threadIdx.x == 32) {
    while (!flag) __nanosleep(20);
    if (!BUG) __threadfence_block();
    y[0] = value;
  }
}

KERNEL(wgmma_is_compared_early) {
  __shared__ alignas(128) u32 b[128];
  float d[4] = {};
  u32 twos = 0x40004000;
  b[threadIdx.x] = twos;
  proxy_fence();
  __syncthreads();
  unsigned long long tile = at(b) >> 4 | 8ull << 16 | 16ull << 32;
  PTX("wgmma.fence.sync.aligned;" ::);
  PTX("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, {%4,%4,%4,%4}, %5, 1, 1, 1, 0;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(twos), "l"(tile));
  PTX("wgmma.commit_group.sync.aligned;" ::);
  __nanosleep(9000);  // It has long finished, and the numbers are right.
  PTX("wgmma.wait_group.sync.aligned %1;" : "+f"(d[2]) : "n"(BUG));
  y[threadIdx.x] = d[2] > 0;  // blamed
  PTX("wgmma.wait_group.sync.aligned 0;" ::);
}

KERNEL(load_before_the_launch_is_awaited) {
  float value;
  if (!BUG) PTX("griddepcontrol.wait;" ::);
  PTX("ld.global.f32 %0, [%1];" : "=f"(value) : "l"(x + threadIdx.x));  // blamed
  PTX("griddepcontrol.wait;" ::);
  y[threadIdx.x] = value;
}

KERNEL(spare_warps_load_too) {
  u32 t = threadIdx.x;
  float value;
  PTX("ld.global.f32 %0, [%1];" : "=f"(value) : "l"(y + t % 32));  // blamed
  PTX("{.reg .pred p; setp.lt.u32 p, %2, %3; @p st.global.f32 [%0], %1;}"
      :: "l"(y + t), "f"(value + 1), "r"(t), "n"(BUG ? 64 : 32));
}

KERNEL(refill_after_the_values_are_used) {
  __shared__ alignas(128) float tile[32];
  __shared__ long long full, empty;
  int t = threadIdx.x;
  if (t == 0) { init(&full, 1); init(&empty, 32); proxy_fence(); }
  __syncthreads();
  for (int i = 0; i < 2; i++) {
    if (t == 32) { wait(&empty, ~i & 1); if (!BUG) proxy_fence(); load(tile, x + 32 * i, 128, &full); }
    if (t < 32) {
      wait(&full, i & 1);
      y[32 * i + t] = tile[t];  // blamed
      arrive(&empty);
    }
  }
}

KERNEL(one_lane_waits) {
  __shared__ float tile[32];
  __shared__ long long full;
  int t = threadIdx.x;
  if (t == 0) init(&full, 32);
  __syncthreads();
  if (t < 32) {
    tile[t] = x[t];  // blamed
    arrive(&full);
  } else {
    if (t == 32) wait(&full, 0);
    if (BUG) __shfl_sync(~0u, t, 0); else __syncwarp();
    y[t - 32] = tile[t - 32];
  }
}

KERNEL(a_vote_for_a_barrier) {
  __shared__ float tile[32];
  int t = threadIdx.x;
  tile[t] = x[t];  // blamed
  if (BUG) PTX("{.reg .pred p; vote.sync.all.pred p, 1, -1;}" ::); else __syncwarp();
  y[t] = tile[31 - t];
}

KERNEL(one_lane_signals_and_nobody_fences) {
  __shared__ alignas(128) float tile[32];
  int t = threadIdx.x;
  tile[t] = x[t];  // blamed
  if (!BUG) { proxy_fence(); __syncwarp(); }
  if (t == 0) {
    PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;" :: "l"(y), "r"(at(tile)));
    PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::);
  }
}

KERNEL(vectors_are_added_atomically) {
  const float* v = x + 4 * blockIdx.x;
  PTX("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" :: "l"(y), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]));
  if (BUG) y[8 + blockIdx.x] = y[3];  // blamed
}

// The atomic that draws the last ticket has seen all the others, so an ordinary store may follow.
KERNEL(the_last_cta_resets_the_count) {
  __shared__ bool is_last;
  u32* count = (u32*)y + 1;
  if (threadIdx.x == 0) is_last = atomicAdd(count, 1) == (BUG ? 1 : 2);  // blamed
  __syncthreads();
  if (is_last && threadIdx.x == 40) *count = 0, y[0] = 1;
}

KERNEL(a_poller_resets_the_count) {
  u32* count = (u32*)y + 1;
  if (blockIdx.x) atomicAdd(count, 1);  // blamed
  else {
    if (BUG) __nanosleep(9000);
    else while (*(volatile u32*)count < 2) {}
    *count = 0, y[0] = 1;
  }
}
#else
KERNEL(pair_frees_at_once) {
  __shared__ u32 tmem;
  PTX("tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%0], 64;" :: "r"(at(&tmem)));  // blamed
  if (BUG) __syncwarp(); else sync_cluster();
  PTX("tcgen05.dealloc.cta_group::2.sync.aligned.b32 %0, 64;" :: "r"(tmem));
  y[32 * blockIdx.x + threadIdx.x] = 1;
}

KERNEL(allocator_exits_before_the_barrier) {
  __shared__ u32 tmem;
  if (threadIdx.x >= 32)
    PTX("tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%0], 512;" :: "r"(at(&tmem)));  // blamed
  else {
    __nanosleep(9000);
    if (!BUG) sync_cluster();
    PTX("tcgen05.dealloc.cta_group::2.sync.aligned.b32 0, 512;" ::);
    y[32 * blockIdx.x + threadIdx.x] = 1;
  }
}

KERNEL(tmem_is_taken_to_start_at_zero) {
  __shared__ u32 tmem;
  PTX("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 64;" :: "r"(at(&tmem)));
  PTX("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1};" :: "r"(BUG ? 0 : tmem), "r"(7));  // blamed
  PTX("tcgen05.wait::st.sync.aligned;" ::);
  PTX("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 64;" :: "r"(tmem));
  y[32 * blockIdx.x + threadIdx.x] = 1;
}
#endif
