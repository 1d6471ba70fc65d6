// A tensor is a handle to one in Python, so the tracer sees all that is done with it.
// The operators that a file names are declared for it, in `methods.inc` and `operators.inc`.
#pragma once

#include "accessors.h"
#include "c10.h"

namespace at {

using namespace c10;
class Tensor;
using TensorList = ArrayRef<Tensor>;
using ITensorListRef = TensorList;
struct Generator;

namespace Reduction {
enum Reduction { None, Mean, Sum };
}

namespace indexing {
struct TensorIndex;
}

// What `type()` gives.
struct DeprecatedTypeProperties : TypeMeta {
  ScalarType scalarType() const { return type; }
  bool is_cuda() const { return device == kCUDA; }
  DeviceType device_type() const { return device; }
  operator TensorOptions() const { return TensorOptions(type).device(device); }
  DeviceType device;
};

class Tensor {
 public:
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) & = default;
  void operator=(const Tensor& other) && { method("copy_", other); }
  void operator=(const Scalar& value) && { method("fill_", value); }

  // Calls a method of the Python tensor, or reads an attribute.
  template <class Result = void, class... T>
  Result method(const char* name, const T&... arguments) const {
    return warpproof::ask<Result>("method", *this, name, arguments...);
  }

  bool defined() const { return handle.cell; }
  void reset() { handle = {}; }
  bool is_same(const Tensor& other) const { return warpproof::ask<bool>("is_same", *this, other); }
  int64_t dim() const { return method<int64_t>("dim"); }
  int64_t ndimension() const { return dim(); }
  int64_t numel() const { return defined() ? method<int64_t>("numel") : 0; }
  int64_t size(int64_t axis) const { return method<int64_t>("size", axis); }
  int64_t stride(int64_t axis) const { return method<int64_t>("stride", axis); }
  IntArrayRef sizes() const { return kept("size", &warpproof::Handle::Cell::sizes); }
  IntArrayRef strides() const { return kept("stride", &warpproof::Handle::Cell::strides); }
  int64_t storage_offset() const { return method<int64_t>("storage_offset"); }
  int64_t element_size() const { return method<int64_t>("element_size"); }
  size_t itemsize() const { return element_size(); }
  size_t nbytes() const { return numel() * itemsize(); }
  ScalarType scalar_type() const { return method<ScalarType>("dtype"); }
  TypeMeta dtype() const { return scalar_type(); }
  Device device() const { return method<Device>("device"); }
  DeviceIndex get_device() const { return device().index(); }
  Layout layout() const { return kStrided; }
  TensorOptions options() const { return TensorOptions(scalar_type()).device(device()); }
  DeprecatedTypeProperties type() const { return {scalar_type(), device().type()}; }
  bool is_cuda() const { return defined() && device().is_cuda(); }
  bool is_cpu() const { return defined() && device().is_cpu(); }
  bool is_sparse() const { return method<bool>("is_sparse"); }
  bool is_complex() const { return method<bool>("is_complex"); }
  bool is_floating_point() const { return isFloatingType(scalar_type()); }
  bool requires_grad() const { return method<bool>("requires_grad"); }
  bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
    return warpproof::ask<bool>("is_contiguous", *this, format);
  }

  MemoryFormat suggest_memory_format() const {
    MemoryFormat last = dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
    return !is_contiguous() && is_contiguous(last) ? last : MemoryFormat::Contiguous;
  }
  const Tensor& requires_grad_(bool is_wanted = true) const { return method("requires_grad_", is_wanted), *this; }
  const Tensor& set_requires_grad(bool is_wanted) const { return requires_grad_(is_wanted); }
  template <class Stream>
  void record_stream(Stream) const {
    warpproof::ask("record_stream", *this);
  }

  Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;
  optional<Tensor> expect_contiguous() const;
  Tensor to(TypeMeta type, bool non_blocking = false, bool copy = false) const;
  Tensor cpu() const;
  Tensor cuda() const;
  Tensor data() const;
  Tensor toType(ScalarType type) const;
  Tensor operator-() const;
  Tensor operator~() const;
  Tensor operator[](int64_t at) const;
  Tensor index(ArrayRef<indexing::TensorIndex> indices) const;
  Tensor& index_put_(ArrayRef<indexing::TensorIndex> indices, const Tensor& values);
  Tensor& index_put_(ArrayRef<indexing::TensorIndex> indices, const Scalar& value);
  template <class T>
  T item() const {
    if constexpr (std::is_same_v<T, float>) return warpproof::ask<float>("float_item", *this);
    return warpproof::ask<Scalar>("operator", "item", *this).template to<T>();
  }

  void* data_ptr() const { return warpproof::ask<void*>("address", *this); }
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return data_ptr(); }
  template <class T>
  T* data_ptr() const {
    static_assert(!std::is_const_v<T>, "PyTorch has no data_ptr<const T>; use const_data_ptr<T>");
    ScalarType wanted = CppTypeToScalarType<std::remove_const_t<T>>::value, found = scalar_type();
    TORCH_CHECK(found == wanted, "expected scalar type ", wanted, " but found ", found);
    return static_cast<T*>(data_ptr());
  }
  template <class T>
  T* mutable_data_ptr() const {
    return data_ptr<T>();
  }
  template <class T>
  const T* const_data_ptr() const {
    return data_ptr<std::remove_const_t<T>>();
  }
  template <class T>
  T* data() const {
    return data_ptr<T>();
  }

  template <class T, size_t N>
  TensorAccessor<T, N> accessor() const& {
    return accessed<TensorAccessor<T, N>, T>(N);
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
  GenericPackedTensorAccessor<T, N, Traits, Index> packed_accessor() const& {
    return accessed<GenericPackedTensorAccessor<T, N, Traits, Index>, T>(N);
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  PackedTensorAccessor32<T, N, Traits> packed_accessor32() const& {
    return packed_accessor<T, N, Traits, int32_t>();
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  PackedTensorAccessor64<T, N, Traits> packed_accessor64() const& {
    return packed_accessor<T, N, Traits, int64_t>();
  }
  // An accessor would outlive its temporary tensor.
  template <class T, size_t N>
  void accessor() && = delete;
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  void packed_accessor32() && = delete;
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  void packed_accessor64() && = delete;

#include "methods.inc"

  warpproof::Handle handle;

 private:
  // An earlier `IntArrayRef` still points there, so equal contents stay in place.
  IntArrayRef kept(const char* name, std::vector<int64_t> warpproof::Handle::Cell::*field) const {
    auto now = method<std::vector<int64_t>>(name);
    if (handle.cell->*field != now) handle.cell->*field = now;
    return handle.cell->*field;
  }
  template <class Accessor, class T>
  Accessor accessed(int64_t axes) const {
    TORCH_CHECK(dim() == axes, "TensorAccessor expected ", axes, " dims but tensor has ", dim());
    return Accessor(data_ptr<std::remove_const_t<T>>(), sizes().data(), strides().data());
  }
};

using TensorBase = Tensor;

struct Generator {};

}  // namespace at

namespace warpproof {

template <>
struct Codec<at::Tensor> {
  static std::string type() { return "Tensor"; }
  static Value encode(const at::Tensor& tensor) {
    Value value(tensor.defined() ? Value::Tensor : Value::None);
    value.handle = tensor.handle;
    return value;
  }
  static at::Tensor decode(const Value& value) {
    expect(value.kind == Value::Tensor);
    at::Tensor tensor;
    tensor.handle = value.handle;
    return tensor;
  }
};

template <>
struct Codec<at::Generator> {
  static Value encode(const at::Generator&) { return ask<Value>("missing", "at::Generator"); }
};

}  // namespace warpproof

namespace at::indexing {

constexpr nullopt_t None = nullopt;
constexpr const char* Ellipsis = "...";

struct Slice {
  Slice(optional<int64_t> start = None, optional<int64_t> stop = None, optional<int64_t> step = None)
      : value(warpproof::items_of(warpproof::Value::List, start, stop, step)) {}
  warpproof::Value value;
};

struct TensorIndex {
  template <class T>
  TensorIndex(const T& index) : value(warpproof::encode(index)) {}
  TensorIndex(const Slice& slice) : value(slice.value) {}
  warpproof::Value value;
};

}  // namespace at::indexing

template <>
struct warpproof::Codec<at::indexing::TensorIndex> {
  static Value encode(const at::indexing::TensorIndex& index) { return index.value; }
};

// The operators' own declarations use these.
namespace c10 {
inline IntArrayRef fromIntArrayRefSlow(IntArrayRef sizes) { return sizes; }
inline optional<ScalarType> optTypeMetaToScalarType(optional<ScalarType> type) { return type; }
namespace impl {
inline optional<MemoryFormat> check_tensor_options_and_extract_memory_format(
    const TensorOptions& options, optional<MemoryFormat> format) {
  return format ? format : options.memory_format_opt();
}
}  // namespace impl
}  // namespace c10

namespace at {

using warpproof::ask;

#include "operators.inc"

inline Tensor Tensor::contiguous(MemoryFormat format) const { return ask<Tensor>("operator", "contiguous", *this, format); }
inline optional<Tensor> Tensor::expect_contiguous() const { return contiguous(); }
inline Tensor Tensor::to(TypeMeta type, bool non_blocking, bool copy) const { return method<Tensor>("to", type.type, non_blocking, copy); }
inline Tensor Tensor::cpu() const { return method<Tensor>("cpu"); }
inline Tensor Tensor::cuda() const { return method<Tensor>("cuda"); }
inline Tensor Tensor::data() const { return method<Tensor>("data"); }
inline Tensor Tensor::toType(ScalarType type) const { return method<Tensor>("to", type); }
inline Tensor Tensor::operator-() const { return method<Tensor>("__neg__"); }
inline Tensor Tensor::operator~() const { return method<Tensor>("__invert__"); }
inline Tensor Tensor::operator[](int64_t at) const { return method<Tensor>("select", 0, at); }
inline Tensor Tensor::index(ArrayRef<indexing::TensorIndex> indices) const { return ask<Tensor>("index", *this, indices); }
inline Tensor& Tensor::index_put_(ArrayRef<indexing::TensorIndex> indices, const Tensor& values) {
  return ask("index_put", *this, indices, values), *this;
}
inline Tensor& Tensor::index_put_(ArrayRef<indexing::TensorIndex> indices, const Scalar& value) {
  return ask("index_put", *this, indices, value), *this;
}

// A number on the left of `-`, `/` and `%` takes the tensor's type, as it does not in Python.
inline Tensor filled_like(const Tensor& x, const Scalar& value) { return x.method<Tensor>("new_full", x.sizes(), value); }

#define WARPPROOF_BINARY(symbol, name, reflected)                                                          \
  inline Tensor operator symbol(const Tensor& x, const Tensor& y) { return x.method<Tensor>(name, y); }    \
  inline Tensor operator symbol(const Tensor& x, const Scalar& y) { return x.method<Tensor>(name, y); }    \
  inline Tensor operator symbol(const Scalar& x, const Tensor& y) { return reflected; }
#define WARPPROOF_ARITHMETIC(symbol, name, reflected)                                                      \
  WARPPROOF_BINARY(symbol, "__" name "__", reflected)                                                      \
  inline const Tensor& operator symbol##=(const Tensor& x, const Tensor& y) { return x.method("__i" name "__", y), x; } \
  inline const Tensor& operator symbol##=(const Tensor& x, const Scalar& y) { return x.method("__i" name "__", y), x; }
WARPPROOF_ARITHMETIC(+, "add", y + x)
WARPPROOF_ARITHMETIC(-, "sub", filled_like(y, x).method<Tensor>("sub_", y))
WARPPROOF_ARITHMETIC(*, "mul", y * x)
WARPPROOF_ARITHMETIC(/, "truediv", filled_like(y, x).method<Tensor>("div_", y))
WARPPROOF_ARITHMETIC(%, "mod", filled_like(y, x).method<Tensor>("remainder_", y))
WARPPROOF_ARITHMETIC(&, "and", y & x)
WARPPROOF_ARITHMETIC(|, "or", y | x)
WARPPROOF_ARITHMETIC(^, "xor", y ^ x)
WARPPROOF_BINARY(<, "lt", y.method<Tensor>("gt", x))
WARPPROOF_BINARY(<=, "le", y.method<Tensor>("ge", x))
WARPPROOF_BINARY(>, "gt", y < x)
WARPPROOF_BINARY(>=, "ge", y <= x)
WARPPROOF_BINARY(==, "eq", y.method<Tensor>("eq", x))
WARPPROOF_BINARY(!=, "ne", y.method<Tensor>("ne", x))
#undef WARPPROOF_ARITHMETIC
#undef WARPPROOF_BINARY

inline std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << x.method<std::string>("__repr__"); }
inline int64_t numel(const Tensor& x) { return x.numel(); }
inline optional<Device> device_of(const Tensor& x) { return x.device(); }

inline Tensor from_blob(void* data, IntArrayRef sizes, OptionalIntArrayRef strides, const TensorOptions& options = {}) {
  return ask<Tensor>("from_blob", data, sizes, strides, options.dtype().type, options.device());
}
inline Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options = {}) {
  return from_blob(data, sizes, nullopt, options);
}
// The deleter is kept and never called, so what it owns stays.
template <class Deleter, class = std::enable_if_t<std::is_invocable_v<Deleter, void*>>>
Tensor from_blob(void* data, IntArrayRef sizes, Deleter deleter, const TensorOptions& options = {}) {
  return new Deleter(deleter), from_blob(data, sizes, options);
}

template <class T>
C10_HOST_DEVICE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

}  // namespace at

namespace torch {

using namespace at;
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
constexpr Dtype kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
constexpr Dtype kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;

template <class T>
Tensor tensor(const T& values, const TensorOptions& options = {}) {
  return ask<Tensor>("tensor", values, options.dtype_opt(), options.device());
}
template <class T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions& options = {}) {
  return tensor(std::vector<T>(values), options);
}

namespace nn::functional {

struct PadFuncOptions {
  std::vector<int64_t> widths;
  PadFuncOptions(std::vector<int64_t> widths) : widths(widths) {}
};
inline Tensor pad(const Tensor& x, const PadFuncOptions& options) {
  return ask<Tensor>("operator", "constant_pad_nd", x, options.widths, 0);
}

}  // namespace nn::functional

}  // namespace torch

namespace at {

struct AutoGradMode {
  AutoGradMode(bool is_on) : was_on(ask<bool>("set_grad_enabled", is_on)) {}
  ~AutoGradMode() { ask("set_grad_enabled", was_on); }
  bool was_on;
};

struct NoGradGuard : AutoGradMode {
  NoGradGuard() : AutoGradMode(false) {}
};

}  // namespace at
