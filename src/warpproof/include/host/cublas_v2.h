// cuBLAS's matrix products, as their mathematical selves.
#pragma once

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <library_types.h>

#include "warpproof/channel.h"

#define CUBLAS_V2_H_
#define CUBLAS_API_H_

enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_STATUS_NOT_INITIALIZED = 1,
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_ARCH_MISMATCH = 8,
  CUBLAS_STATUS_MAPPING_ERROR = 11,
  CUBLAS_STATUS_EXECUTION_FAILED = 13,
  CUBLAS_STATUS_INTERNAL_ERROR = 14,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
  CUBLAS_STATUS_LICENSE_ERROR = 16,
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT_TENSOR_OP = 99, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum cublasMath_t {
  CUBLAS_DEFAULT_MATH,
  CUBLAS_TENSOR_OP_MATH,
  CUBLAS_PEDANTIC_MATH,
  CUBLAS_TF32_TENSOR_OP_MATH,
  CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
};
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_16F_PEDANTIC,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC,
  CUBLAS_COMPUTE_64F,
  CUBLAS_COMPUTE_64F_PEDANTIC,
  CUBLAS_COMPUTE_32I,
  CUBLAS_COMPUTE_32I_PEDANTIC,
  CUBLAS_COMPUTE_32F_FAST_16F,
  CUBLAS_COMPUTE_32F_FAST_16BF,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};
using cublasDataType_t = cudaDataType;

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool is_pytorchs = false;
  cublasPointerMode_t pointers = CUBLAS_POINTER_MODE_HOST;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  bool is_destroyed = false;
};
using cublasHandle_t = cublasContext*;

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (handle->is_pytorchs) warpproof::ask("refuse", "host code destroys the cuBLAS handle that PyTorch goes on using");
  handle->is_destroyed = true;
  return cudaDeviceSynchronize(), CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return handle->stream = stream, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) { return *stream = handle->stream, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) { return handle->pointers = mode, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) { return handle->math = mode, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) { return *mode = handle->math, CUBLAS_STATUS_SUCCESS; }
inline const char* cublasGetStatusString(cublasStatus_t) { return "the operation completed successfully"; }
inline const char* cublasGetStatusName(cublasStatus_t) { return "CUBLAS_STATUS_SUCCESS"; }

namespace warpproof {

// A compute type may also be given as a data type.
struct Computing {
  Computing(cublasComputeType_t type) : number(type) {}
  Computing(cudaDataType type) : number(type) {}
  int number;
};

// With no stride, `data` is an array of pointers.
inline Value matrices(const void* data, cudaDataType type, int leading, std::optional<long long> stride,
                      cublasOperation_t operation = CUBLAS_OP_N) {
  return items_of(Value::List, data, type, leading, stride, operation != CUBLAS_OP_N);
}

inline cublasStatus_t gemm(cublasHandle_t handle, int m, int n, int k, int count, const void* alpha, const void* beta,
                           const Value& a, const Value& b, const Value& c, Computing computing) {
  if (handle->is_destroyed) ask("refuse", "cuBLAS is given a handle that has been destroyed");
  ask("gemm", handle->stream, std::array{m, n, k, count}, handle->pointers, std::array{alpha, beta}, a, b, c, computing.number);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace warpproof

#define WARPPROOF_SHAPE cublasHandle_t handle, cublasOperation_t opa, cublasOperation_t opb, int m, int n, int k

inline cublasStatus_t cublasGemmStridedBatchedEx(
    WARPPROOF_SHAPE, const void* alpha, const void* a, cudaDataType ta, int lda, std::optional<long long> sa,
    const void* b, cudaDataType tb, int ldb, std::optional<long long> sb, const void* beta, const void* c,
    cudaDataType tc, int ldc, std::optional<long long> sc, int count, warpproof::Computing computing,
    cublasGemmAlgo_t = CUBLAS_GEMM_DEFAULT) {
  using warpproof::matrices;
  return warpproof::gemm(handle, m, n, k, count, alpha, beta, matrices(a, ta, lda, sa, opa),
                         matrices(b, tb, ldb, sb, opb), matrices(c, tc, ldc, sc), computing);
}

inline cublasStatus_t cublasGemmEx(WARPPROOF_SHAPE, const void* alpha, const void* a, cudaDataType ta, int lda,
                                   const void* b, cudaDataType tb, int ldb, const void* beta, void* c, cudaDataType tc,
                                   int ldc, warpproof::Computing computing, cublasGemmAlgo_t) {
  return cublasGemmStridedBatchedEx(handle, opa, opb, m, n, k, alpha, a, ta, lda, 0, b, tb, ldb, 0, beta, c, tc, ldc, 0, 1, computing);
}

inline cublasStatus_t cublasGemmBatchedEx(WARPPROOF_SHAPE, const void* alpha, const void* const* a, cudaDataType ta,
                                          int lda, const void* const* b, cudaDataType tb, int ldb, const void* beta,
                                          void* const* c, cudaDataType tc, int ldc, int count,
                                          warpproof::Computing computing, cublasGemmAlgo_t) {
  return cublasGemmStridedBatchedEx(handle, opa, opb, m, n, k, alpha, a, ta, lda, {}, b, tb, ldb, {}, beta, c, tc, ldc, {}, count, computing);
}

inline cublasStatus_t cublasSgemmEx(WARPPROOF_SHAPE, const float* alpha, const void* a, cudaDataType ta, int lda,
                                    const void* b, cudaDataType tb, int ldb, const float* beta, void* c,
                                    cudaDataType tc, int ldc) {
  return cublasGemmEx(handle, opa, opb, m, n, k, alpha, a, ta, lda, b, tb, ldb, beta, c, tc, ldc, CUDA_R_32F, CUBLAS_GEMM_DEFAULT);
}

#define WARPPROOF_GEMMS(letter, T, type)                                                                                 \
  inline cublasStatus_t cublas##letter##gemmStridedBatched(WARPPROOF_SHAPE, const T* alpha, const T* a, int lda,         \
      long long sa, const T* b, int ldb, long long sb, const T* beta, T* c, int ldc, long long sc, int count) {          \
    return cublasGemmStridedBatchedEx(handle, opa, opb, m, n, k, alpha, a, type, lda, sa, b, type, ldb, sb, beta, c,     \
                                      type, ldc, sc, count, type);                                                       \
  }                                                                                                                      \
  inline cublasStatus_t cublas##letter##gemmBatched(WARPPROOF_SHAPE, const T* alpha, const T* const* a, int lda,         \
      const T* const* b, int ldb, const T* beta, T* const* c, int ldc, int count) {                                      \
    return cublasGemmStridedBatchedEx(handle, opa, opb, m, n, k, alpha, a, type, lda, {}, b, type, ldb, {}, beta, c,     \
                                      type, ldc, {}, count, type);                                                       \
  }                                                                                                                      \
  inline cublasStatus_t cublas##letter##gemm(WARPPROOF_SHAPE, const T* alpha, const T* a, int lda, const T* b, int ldb,  \
                                             const T* beta, T* c, int ldc) {                                             \
    return cublas##letter##gemmStridedBatched(handle, opa, opb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1); \
  }
WARPPROOF_GEMMS(H, __half, CUDA_R_16F)
WARPPROOF_GEMMS(S, float, CUDA_R_32F)
WARPPROOF_GEMMS(D, double, CUDA_R_64F)
#undef WARPPROOF_GEMMS
#undef WARPPROOF_SHAPE

#define cublasCreate_v2 cublasCreate
#define cublasDestroy_v2 cublasDestroy
#define cublasSetStream_v2 cublasSetStream
#define cublasSgemm_v2 cublasSgemm
#define cublasDgemm_v2 cublasDgemm
