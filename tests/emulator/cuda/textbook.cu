// Textbook kernels for 128 threads. Each leaves out the barrier whose number is `skip`.
#define SYNC(number) if (skip != number) __syncthreads()
#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, int skip)

KERNEL(reverse) {
  __shared__ float s[128];
  int t = threadIdx.x;
  s[t] = x[t];
  SYNC(1);
  y[t] = s[127 - t];
}

KERNEL(stencil) {
  __shared__ float s[128];
  int t = threadIdx.x;
  s[t] = x[t];
  SYNC(1);
  y[t] = t > 0 && t < 127 ? s[t - 1] + s[t + 1] : 0;
}

KERNEL(transpose) {
  __shared__ float s[8][17];
  int t = threadIdx.x;
  s[t / 16][t % 16] = x[t];
  SYNC(1);
  y[t] = s[t % 8][t / 8];
}

KERNEL(reduce) {
  __shared__ float s[128];
  int t = threadIdx.x;
  s[t] = x[t];
  SYNC(1);
  for (int half = 64; half; half /= 2) {
    if (t < half) s[t] += s[t + half];
    SYNC(2);
  }
  if (t == 0) y[0] = s[0];
}

KERNEL(reduce_interleaved) {
  __shared__ float s[128];
  int t = threadIdx.x;
  s[t] = x[t];
  SYNC(1);
  for (int step = 1; step < 128; step *= 2) {
    if (t % (2 * step) == 0) s[t] += s[t + step];
    SYNC(2);
  }
  if (t == 0) y[0] = s[0];
}

KERNEL(scan) {
  __shared__ float s[128];
  int t = threadIdx.x;
  s[t] = x[t];
  for (int step = 1; step < 128; step *= 2) {
    SYNC(1);
    float left = t >= step ? s[t - step] : 0;
    SYNC(2);
    s[t] += left;
  }
  y[t] = s[t];
}

KERNEL(matmul) {
  __shared__ float a[8][16], b[16][16];
  int row = threadIdx.x / 16, column = threadIdx.x % 16;
  float sum = 0;
  for (int k = 0; k < 32; k += 16) {
    a[row][column] = x[32 * row + k + column];
    for (int i = row; i < 16; i += 8) b[i][column] = x[256 + 16 * (k + i) + column];
    SYNC(1);
    for (int i = 0; i < 16; i++) sum += a[row][i] * b[i][column];
    SYNC(2);
  }
  y[threadIdx.x] = sum;
}

KERNEL(histogram) {
  __shared__ int bins[128];
  int t = threadIdx.x;
  bins[t] = 0;
  SYNC(1);
  atomicAdd(bins + (int)x[t] * 2, 1);
  SYNC(2);
  y[t] = bins[t];
}

KERNEL(broadcast) {
  __shared__ int first;
  if (threadIdx.x == 127) first = x[3];
  SYNC(1);
  y[threadIdx.x] = x[first + threadIdx.x];
}

KERNEL(warp_sums) {
  __shared__ float parts[4];
  int t = threadIdx.x;
  float sum = x[t];
  for (int by = 16; by; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
  if (t % 32 == 0) parts[t / 32] = sum;
  SYNC(1);
  if (t == 0) y[0] = parts[0] + parts[1] + parts[2] + parts[3];
}

// In these two, no barrier of the CTA is missing.
KERNEL(within_each_warp) {
  __shared__ float s[128];
  int t = threadIdx.x;
  s[t] = x[t];
  y[t] = s[t ^ 1];
}

KERNEL(half_is_never_written) {
  __shared__ float s[256];
  int t = threadIdx.x;
  s[t] = x[t];
  __syncthreads();
  y[t] = s[2 * t];
}
