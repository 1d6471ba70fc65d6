// PyTorch's streams, events and guards, on the runtime's. There is one GPU.
#pragma once

#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include "tensor.h"

#define C10_CUDA_CHECK(call)                                                          \
  do {                                                                                \
    const cudaError_t error_ = call;                                                  \
    TORCH_CHECK(error_ == cudaSuccess, "CUDA error: ", cudaGetErrorString(error_));   \
  } while (false)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define TORCH_CUDABLAS_CHECK(call) TORCH_CHECK((call) == CUBLAS_STATUS_SUCCESS)

namespace c10 {

struct DeviceGuard {
  DeviceGuard(optional<Device> = nullopt) {}
  void reset_device(Device) {}
};
using OptionalDeviceGuard = DeviceGuard;

}  // namespace c10

namespace c10::cuda {

struct CUDAGuard {
  CUDAGuard() = default;
  CUDAGuard(DeviceIndex index) { set_index(index); }
  CUDAGuard(optional<Device> device) { set_device(device.value_or(kCUDA)); }
  void set_device(Device device) {
    TORCH_CHECK(device.is_cuda(), "CUDAGuard needs a CUDA device");
    set_index(device.index());
  }
  void set_index(DeviceIndex index) { C10_CUDA_CHECK(cudaSetDevice(index < 0 ? 0 : index)); }
};
using OptionalCUDAGuard = CUDAGuard;

struct CUDAStream {
  operator cudaStream_t() const { return handle; }
  cudaStream_t stream() const { return handle; }
  Device device() const { return Device(kCUDA, 0); }
  DeviceIndex device_index() const { return 0; }
  void synchronize() const { cudaStreamSynchronize(handle); }
  bool query() const { return !cudaStreamQuery(handle); }
  int64_t id() const { return int64_t(handle); }
  cudaStream_t handle;
};

inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {nullptr}; }
inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {warpproof::ask<cudaStream_t>("current_stream")}; }
inline void setCurrentCUDAStream(CUDAStream stream) { warpproof::ask("set_stream", stream.handle); }
inline CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex) { return {stream}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) {
  CUDAStream stream;
  cudaStreamCreateWithFlags(&stream.handle, cudaStreamNonBlocking);
  return stream;
}

struct CUDAStreamGuard {
  explicit CUDAStreamGuard(CUDAStream stream) { setCurrentCUDAStream(stream); }
  ~CUDAStreamGuard() { setCurrentCUDAStream(before); }
  CUDAStream before = getCurrentCUDAStream();
};

inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex index) { CUDAGuard guard(index); }
inline void device_synchronize() { cudaDeviceSynchronize(); }

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

class CUDAEvent {
 public:
  CUDAEvent(unsigned = 0) { cudaEventCreate(&event_); }
  operator cudaEvent_t() const { return event_; }
  void record(CUDAStream stream = getCurrentCUDAStream()) { cudaEventRecord(event_, stream); }
  void block(CUDAStream stream) { cudaStreamWaitEvent(stream, event_); }
  void synchronize() const { cudaEventSynchronize(event_); }
  bool query() const { return !cudaEventQuery(event_); }

 private:
  cudaEvent_t event_;
};

inline cudaDeviceProp* getDeviceProperties(DeviceIndex device) {
  auto* properties = new cudaDeviceProp;
  cudaGetDeviceProperties(properties, device);
  return properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
template <class T>
constexpr T ATenCeilDiv(T a, T b) {
  return ceil_div(a, b);
}
inline int warp_size() { return 32; }
inline bool is_available() { return true; }

inline cublasHandle_t getCurrentCUDABlasHandle() { return new cublasContext{getCurrentCUDAStream(), true}; }

}  // namespace at::cuda

namespace torch::cuda {
inline bool is_available() { return true; }
inline size_t device_count() { return 1; }
inline void synchronize(int64_t = -1) { cudaDeviceSynchronize(); }
}  // namespace torch::cuda
