// Can TMA's refill of a stage overtake a read that was issued before the stage was released?
// Eight warps read a stage slowly, release it, and only then look at what they have read.
#define ONLY_HELPERS
#include "races.cu"

enum Fence { NOWHERE, IN_LOADER, IN_READER, VALUES_USED };
constexpr int WORDS = 1024, READS = 8, LAPS = 2000, READERS = 8;

// Stage s of `source` holds s in every word. `clog` scatters stores ahead of the reads.
template <Fence FENCE, bool MATRICES>
DEVICE void refill(const u32* source, u32* scratch, u32* wrong, int clog) {
  __shared__ alignas(128) u32 tile[WORDS];
  __shared__ long long full, empty;
  __shared__ volatile u32 zero;
  int t = threadIdx.x, lane = t % 32;
  if (t == 0) { zero = 0; init(&full, 1); init(&empty, READERS); proxy_fence(); }
  __syncthreads();
  if (t == 32 * READERS)
    for (int lap = 0; lap < LAPS; lap++) {
      wait(&empty, ~lap & 1);
      if (FENCE == IN_LOADER) proxy_fence();
      load(tile, source + lap % 2 * WORDS, 4 * WORDS, &full);
    }
  if (t >= 32 * READERS) return;
  u32 errors = 0;
  for (int lap = 0; lap < LAPS; lap++) {
    u32 v[READS][4], sum = 0;
    wait(&full, lap & 1);
    for (int i = 0; i < clog; i++) scratch[(blockIdx.x * 256 + t) * 256 + i * 32] = lap;
#pragma unroll
    for (int i = 0; i < READS; i++) {
      u32 row = at(tile + 32 * lane + 4 * i);  // Every lane on the same banks.
      if (MATRICES)
        PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(v[i][0]), "=r"(v[i][1]), "=r"(v[i][2]), "=r"(v[i][3]) : "r"(row));
      else
        PTX("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
            : "=r"(v[i][0]), "=r"(v[i][1]), "=r"(v[i][2]), "=r"(v[i][3]) : "r"(row));
    }
    auto add_up = [&] {
      u32 late = zero;  // Or ptxas would move the sums up, and so wait for the reads.
      for (auto& four : v) for (u32 word : four) sum += word ^ late;
    };
    if (FENCE == VALUES_USED) add_up();
    if (FENCE == IN_READER) proxy_fence();
    __syncwarp();
    if (lane == 0 && sum != ~0u) arrive(&empty);
    if (FENCE != VALUES_USED) add_up();
    errors += sum != 4 * READS * (lap % 2);
  }
  if (errors) atomicAdd(wrong, errors);
}

#define REFILL(name, fence, matrices)                                                  \
  extern "C" __global__ void __launch_bounds__(288, 1)                                 \
  name(const u32* source, u32* scratch, u32* wrong, int clog) {                        \
    refill<fence, matrices>(source, scratch, wrong, clog);                             \
  }
REFILL(ld_nowhere, NOWHERE, false)
REFILL(ld_in_loader, IN_LOADER, false)
REFILL(ld_in_reader, IN_READER, false)
REFILL(ld_values_used, VALUES_USED, false)
REFILL(ldmatrix_nowhere, NOWHERE, true)
REFILL(ldmatrix_in_loader, IN_LOADER, true)
REFILL(ldmatrix_in_reader, IN_READER, true)
REFILL(ldmatrix_values_used, VALUES_USED, true)
