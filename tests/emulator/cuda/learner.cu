// Kernels of the kind that a learner brings. Their PTX is kept beside them, made with:
//     nvcc -ptx -arch=sm_90 learner.cu -o learner.ptx
//     nvcc -ptx -arch=sm_90 --use_fast_math learner.cu -o learner_fast_math.ptx
#include <assert.h>
#include <stdio.h>

extern "C" __global__ void tiled_sgemm(const float *a, const float *b, float *c, int m, int n, int k) {
    __shared__ float a_tile[16][17], b_tile[16][17];
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int start = 0; start < k; start += 16) {
        int x = start + threadIdx.x, y = start + threadIdx.y;
        a_tile[threadIdx.y][threadIdx.x] = row < m && x < k ? a[row * k + x] : 0;
        b_tile[threadIdx.y][threadIdx.x] = y < k && column < n ? b[y * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < 16; ++i) sum += a_tile[threadIdx.y][i] * b_tile[i][threadIdx.x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

extern "C" __global__ void histogram(const unsigned char *data, int count, int *bins, int *odd) {
    __shared__ int local[64];
    for (int i = threadIdx.x; i < 64; i += blockDim.x) local[i] = 0;
    __syncthreads();
    int odds = 0;
    for (int base = blockIdx.x * blockDim.x; base < count; base += gridDim.x * blockDim.x) {
        int i = base + threadIdx.x;
        if (i < count) atomicAdd(&local[data[i] % 64], 1);
        odds += __popc(__ballot_sync(~0u, i < count && data[i] & 1));
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 64; i += blockDim.x) atomicAdd(&bins[i], local[i]);
    if (threadIdx.x % warpSize == 0) atomicAdd(odd, odds);
}

extern "C" __global__ void softmax_rows(const float *x, float *y) {
    float value = x[blockIdx.x * 32 + threadIdx.x], top = value;
    for (int by = 16; by; by /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, by));
    float weight = expf(value - top), total = weight;
    for (int by = 16; by; by /= 2) total += __shfl_xor_sync(~0u, total, by);
    y[blockIdx.x * 32 + threadIdx.x] = weight / total;
}

__constant__ long long multipliers[4] = {1, -3, 5000000000LL, 7};

// Indexing an array at run time puts it in local memory.
extern "C" __global__ void sort_and_scale(const short *in, long long *out, int count) {
    short items[24];
    for (int i = 0; i < count; ++i) {
        short item = in[threadIdx.x * count + i];
        int at = i;
        for (; at > 0 && items[at - 1] > item; --at) items[at] = items[at - 1];
        items[at] = item;
    }
    for (int i = 0; i < count; ++i) out[threadIdx.x * count + i] = items[i] * multipliers[i % 4];
}

extern "C" __global__ __cluster_dims__(2, 1, 1) void swap_halves(const double *in, double *out) {
    __shared__ double mine[32];
    mine[threadIdx.x] = sqrt(in[blockIdx.x * 32 + threadIdx.x]);
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    double *theirs = (double *)__cluster_map_shared_rank(mine, __clusterRelativeBlockRank() ^ 1);
    out[blockIdx.x * 32 + threadIdx.x] = theirs[threadIdx.x];
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
}

__device__ __noinline__ int collatz(int n) { return n % 2 ? 3 * n + 1 : n / 2; }

__device__ __noinline__ int steps_to_one(int n) {
    int steps = 0;
    for (; n != 1; ++steps) n = collatz(n);
    return steps;
}

extern "C" __global__ void chatty(const int *in, int *out) {
    int n = in[threadIdx.x];
    assert(n > 0);
    out[threadIdx.x] = steps_to_one(n);
    if (n > 20) printf("%s %2d: %#x, %lld, %.2f%%\n", "lane", threadIdx.x, n, -5000000000LL * n, n / 8.0);
}
