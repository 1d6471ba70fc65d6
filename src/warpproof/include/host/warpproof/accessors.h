// Indexing by `a[i][j]`, on the host or in a kernel.
#pragma once

#include "c10.h"

namespace at {

template <class T>
struct DefaultPtrTraits {
  using PtrType = T*;
};

template <class T>
struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class TensorAccessor {
 public:
  using PtrType = typename Traits<T>::PtrType;
  C10_HOST_DEVICE TensorAccessor(PtrType data, const Index* sizes, const Index* strides)
      : data_(data), sizes_(sizes), strides_(strides) {}
  C10_HOST_DEVICE Index size(Index axis) const { return sizes_[axis]; }
  C10_HOST_DEVICE Index stride(Index axis) const { return strides_[axis]; }
  C10_HOST_DEVICE T* data() const { return data_; }
  C10_HOST_DEVICE decltype(auto) operator[](Index at) const {
    if constexpr (N == 1) {
      return data_[strides_[0] * at];
    } else {
      return TensorAccessor<T, N - 1, Traits, Index>(data_ + strides_[0] * at, sizes_ + 1, strides_ + 1);
    }
  }

 private:
  PtrType data_;
  const Index *sizes_, *strides_;
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class GenericPackedTensorAccessor {
 public:
  using PtrType = typename Traits<T>::PtrType;
  template <class Given>
  GenericPackedTensorAccessor(PtrType data, const Given* sizes, const Given* strides) : data_(data) {
    for (size_t axis = 0; axis < N; ++axis) sizes_[axis] = sizes[axis], strides_[axis] = strides[axis];
  }
  C10_HOST_DEVICE Index size(Index axis) const { return sizes_[axis]; }
  C10_HOST_DEVICE Index stride(Index axis) const { return strides_[axis]; }
  C10_HOST_DEVICE T* data() const { return data_; }
  C10_HOST_DEVICE decltype(auto) operator[](Index at) const {
    return TensorAccessor<T, N, Traits, Index>(data_, sizes_, strides_)[at];
  }

 private:
  PtrType data_;
  Index sizes_[N], strides_[N];
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;

}  // namespace at
