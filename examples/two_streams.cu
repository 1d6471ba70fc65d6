// A program whose second kernel does not wait for its first.
#include <cstdio>

__global__ void fill(float* x) { x[threadIdx.x] = threadIdx.x; }
__global__ void square(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }

int main() {
  float host[64], *x;
  cudaStream_t first, second;
  cudaMalloc(&x, sizeof host);
  cudaStreamCreate(&first);
  cudaStreamCreate(&second);
  fill<<<1, 64, 0, first>>>(x);
  square<<<1, 64, 0, second>>>(x);
  cudaMemcpy(host, x, sizeof host, cudaMemcpyDeviceToHost);
  std::printf("%g\n", host[63]);
}
