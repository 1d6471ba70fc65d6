// Each block sums its part of x. The block that finishes last adds up the parts.

__device__ unsigned finished;

template <bool acquires> __device__ void sum(const float *x, float *parts, float *total, int n) {
    float part = 0;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += gridDim.x * 32) part += x[i];
    for (int step = 16; step; step /= 2) part += __shfl_down_sync(~0u, part, step);
    if (threadIdx.x != 0) return;

    parts[blockIdx.x] = part;
    __threadfence();
    if (atomicInc(&finished, gridDim.x - 1) != gridDim.x - 1) return;

    if (acquires) __threadfence();
    float all = 0;
    for (int block = 0; block < gridDim.x; ++block) all += parts[block];
    *total = all;
}

extern "C" __global__ void sum_last_block(const float *x, float *parts, float *total, int n) {
    sum<true>(x, parts, total, n);
}

extern "C" __global__ void sum_one_fence(const float *x, float *parts, float *total, int n) {
    sum<false>(x, parts, total, n);
}
