// PyTorch's plain types. Its 16-bit floats are its own, since device code computes with them.
#pragma once

#include <c10/macros/Macros.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <c10/util/irange.h>

#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "channel.h"
#include "message.h"

namespace c10 {

using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
using std::string_view;
using warpproof::Error;
using SymInt = int64_t;
using DeviceIndex = int8_t;
struct Float8_e4m3fn;
struct Float8_e5m2;

template <class T>
class ArrayRef {
 public:
  using value_type = T;
  ArrayRef() = default;
  ArrayRef(const T& one) : first_(&one), size_(1) {}
  ArrayRef(const T* first, size_t size) : first_(first), size_(size) {}
  ArrayRef(const T* first, const T* end) : first_(first), size_(end - first) {}
  ArrayRef(const std::initializer_list<T>& items) : ArrayRef(items.begin(), items.size()) {}
  ArrayRef(const std::vector<T>& items) : ArrayRef(items.data(), items.size()) {}
  template <size_t N>
  ArrayRef(const std::array<T, N>& items) : ArrayRef(items.data(), N) {}
  template <size_t N>
  ArrayRef(const T (&items)[N]) : ArrayRef(items, N) {}

  const T* data() const { return first_; }
  const T* begin() const { return first_; }
  const T* end() const { return first_ + size_; }
  auto rbegin() const { return std::make_reverse_iterator(end()); }
  auto rend() const { return std::make_reverse_iterator(begin()); }
  size_t size() const { return size_; }
  bool empty() const { return !size_; }
  const T& operator[](size_t at) const { return first_[at]; }
  const T& at(size_t at) const { return *slice(at, 1).first_; }
  const T& front() const { return at(0); }
  const T& back() const { return at(size_ - 1); }
  ArrayRef slice(size_t start) const { return slice(start, size_ - start); }
  ArrayRef slice(size_t start, size_t count) const {
    if (start > size_ || count > size_ - start) throw Error("RuntimeError", "ArrayRef: invalid index");
    return ArrayRef(first_ + start, count);
  }
  std::vector<T> vec() const { return std::vector<T>(begin(), end()); }
  bool equals(ArrayRef other) const { return vec() == other.vec(); }

  friend bool operator==(ArrayRef left, ArrayRef right) { return left.equals(right); }
  friend bool operator!=(ArrayRef left, ArrayRef right) { return !left.equals(right); }
  friend std::ostream& operator<<(std::ostream& out, ArrayRef items) {
    out << "[";
    for (const T& item : items) out << (&item == items.first_ ? "" : ", ") << item;
    return out << "]";
  }

 private:
  const T* first_ = nullptr;
  size_t size_ = 0;
};

using IntArrayRef = ArrayRef<int64_t>;
using SymIntArrayRef = IntArrayRef;

template <class T, size_t = 0>
struct SmallVector : std::vector<T> {
  using std::vector<T>::vector;
  SmallVector(ArrayRef<T> items) : std::vector<T>(items.vec()) {}
};
using DimVector = SmallVector<int64_t>;

inline int64_t multiply_integers(IntArrayRef factors) {
  return factors.empty() ? 1 : factors[0] * multiply_integers(factors.slice(1));
}

inline int64_t maybe_wrap_dim(int64_t axis, int64_t axes) {
  axes += !axes;
  if (axis < -axes || axis >= axes) throw Error("IndexError", "Dimension out of range");
  return axis < 0 ? axis + axes : axis;
}

struct OptionalIntArrayRef : optional<IntArrayRef> {
  OptionalIntArrayRef() = default;
  OptionalIntArrayRef(nullopt_t) {}
  OptionalIntArrayRef(const int64_t& one) : optional(IntArrayRef(one)) {}
  OptionalIntArrayRef(IntArrayRef items) : optional(items) {}
  OptionalIntArrayRef(const std::initializer_list<int64_t>& items) : optional(IntArrayRef(items)) {}
  OptionalIntArrayRef(const std::vector<int64_t>& items) : optional(IntArrayRef(items)) {}
};

template <class T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& items) {
  return out << ArrayRef<T>(items);
}

// The C++ type, its name here, its name in Python, and its size.
#define WARPPROOF_SCALAR_TYPES(_)                             \
  _(uint8_t, Byte, uint8, 1)                                  \
  _(int8_t, Char, int8, 1)                                    \
  _(int16_t, Short, int16, 2)                                 \
  _(int32_t, Int, int32, 4)                                   \
  _(int64_t, Long, int64, 8)                                  \
  _(c10::Half, Half, float16, 2)                              \
  _(float, Float, float32, 4)                                 \
  _(double, Double, float64, 8)                               \
  _(bool, Bool, bool, 1)                                      \
  _(c10::BFloat16, BFloat16, bfloat16, 2)                     \
  _(c10::Float8_e5m2, Float8_e5m2, float8_e5m2, 1)            \
  _(c10::Float8_e4m3fn, Float8_e4m3fn, float8_e4m3fn, 1)      \
  _(uint16_t, UInt16, uint16, 2)                              \
  _(uint32_t, UInt32, uint32, 4)                              \
  _(uint64_t, UInt64, uint64, 8)

#define WARPPROOF_EACH(type, name, python, size) name,
enum class ScalarType : int8_t { WARPPROOF_SCALAR_TYPES(WARPPROOF_EACH) Undefined };
#undef WARPPROOF_EACH

template <class T>
struct CppTypeToScalarType;

namespace impl {
template <ScalarType>
struct ScalarTypeToCPPType;
template <ScalarType Type>
using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<Type>::type;
}  // namespace impl

#define WARPPROOF_EACH(cpp, name, python, size)                                                \
  constexpr ScalarType k##name = ScalarType::name;                                             \
  template <>                                                                                  \
  struct CppTypeToScalarType<cpp> : std::integral_constant<ScalarType, ScalarType::name> {};   \
  template <>                                                                                  \
  struct impl::ScalarTypeToCPPType<ScalarType::name> {                                         \
    using type = cpp;                                                                          \
  };
WARPPROOF_SCALAR_TYPES(WARPPROOF_EACH)
#undef WARPPROOF_EACH

struct TypeFacts {
  const char *name, *python;
  size_t size;
};

inline TypeFacts facts_of(ScalarType type) {
#define WARPPROOF_EACH(cpp, name, python, size) {#name, #python, size},
  constexpr TypeFacts all[] = {WARPPROOF_SCALAR_TYPES(WARPPROOF_EACH){"Undefined", "", 0}};
#undef WARPPROOF_EACH
  return all[int(type)];
}

inline const char* toString(ScalarType type) { return facts_of(type).name; }
inline size_t elementSize(ScalarType type) { return facts_of(type).size; }
inline bool isFloatingType(ScalarType type) { return std::strstr(facts_of(type).python, "float"); }
inline bool isIntegralType(ScalarType type, bool or_bool) { return type == kBool ? or_bool : !isFloatingType(type); }
inline std::ostream& operator<<(std::ostream& out, ScalarType type) { return out << toString(type); }

// What `dtype()` gives.
struct TypeMeta {
  TypeMeta(ScalarType type = kFloat) : type(type) {}
  operator ScalarType() const { return type; }
  ScalarType toScalarType() const { return type; }
  size_t itemsize() const { return elementSize(type); }
  string_view name() const { return toString(type); }
  ScalarType type;
};

inline ScalarType typeMetaToScalarType(TypeMeta type) { return type; }

enum class DeviceType : int8_t { CPU, CUDA };
enum class Layout : int8_t { Strided };
enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
constexpr Layout kStrided = Layout::Strided;

class Device {
 public:
  Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
  Device(const std::string& name) : Device(name.rfind("cuda", 0) ? kCPU : kCUDA) {
    if (size_t colon = name.find(':'); colon != name.npos) index_ = std::atoi(&name[colon + 1]);
  }
  Device(const char* name) : Device(std::string(name)) {}
  DeviceType type() const { return type_; }
  DeviceIndex index() const { return index_; }
  bool has_index() const { return index_ >= 0; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_cpu() const { return type_ == kCPU; }
  std::string str() const {
    return (is_cuda() ? "cuda" : "cpu") + (has_index() ? ":" + std::to_string(index_) : "");
  }
  bool operator==(const Device& other) const { return type_ == other.type_ && index_ == other.index_; }
  bool operator!=(const Device& other) const { return !(*this == other); }

 private:
  DeviceType type_;
  DeviceIndex index_;
};

inline std::ostream& operator<<(std::ostream& out, const Device& device) { return out << device.str(); }
inline std::ostream& operator<<(std::ostream& out, DeviceType type) { return out << Device(type); }

class Scalar {
 public:
  Scalar() : Scalar(0) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Scalar(T number) : value(warpproof::encode(number)) {}
  Scalar(Half number) : Scalar(float(number)) {}
  Scalar(BFloat16 number) : Scalar(float(number)) {}
  bool isFloatingPoint() const { return value.kind == value.Real; }
  bool isIntegral(bool or_bool) const { return !isFloatingPoint() && (or_bool || value.kind != value.Bool); }
  template <class T>
  T to() const {
    return isFloatingPoint() ? T(value.real) : T(value.integer);
  }
  float toFloat() const { return to<float>(); }
  Half toHalf() const { return to<float>(); }
  double toDouble() const { return to<double>(); }
  int toInt() const { return to<int>(); }
  int64_t toLong() const { return to<int64_t>(); }
  bool toBool() const { return to<bool>(); }
  warpproof::Value value;
};

class TensorOptions {
 public:
  TensorOptions() = default;
  TensorOptions(ScalarType type) : type_(type) {}
  TensorOptions(TypeMeta type) : type_(type.type) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(DeviceType device) : device_(device) {}
  TensorOptions(Layout) {}
  TensorOptions(MemoryFormat format) : format_(format) {}

  TensorOptions dtype(optional<ScalarType> type) const { return with(&TensorOptions::type_, type); }
  template <class T>
  TensorOptions dtype() const {
    return dtype(CppTypeToScalarType<T>::value);
  }
  TensorOptions device(optional<Device> device) const { return with(&TensorOptions::device_, device); }
  TensorOptions device(DeviceType type, DeviceIndex index) const { return device(Device(type, index)); }
  TensorOptions layout(Layout) const { return *this; }
  TensorOptions pinned_memory(bool is_pinned) const { return with(&TensorOptions::is_pinned_, is_pinned); }
  TensorOptions memory_format(MemoryFormat format) const { return with(&TensorOptions::format_, format); }
  TensorOptions requires_grad(bool is_wanted) const {
    if (is_wanted) warpproof::ask("missing", "requires_grad(true)");
    return *this;
  }

  TypeMeta dtype() const { return type_.value_or(kFloat); }
  Device device() const { return device_.value_or(kCPU); }
  optional<ScalarType> dtype_opt() const { return type_; }
  optional<Device> device_opt() const { return device_; }
  optional<Layout> layout_opt() const { return nullopt; }
  optional<bool> pinned_memory_opt() const { return is_pinned_; }
  optional<MemoryFormat> memory_format_opt() const { return format_; }

 private:
  template <class Field, class T>
  TensorOptions with(Field TensorOptions::*field, T value) const {
    TensorOptions changed = *this;
    changed.*field = value;
    return changed;
  }
  optional<ScalarType> type_;
  optional<Device> device_;
  optional<bool> is_pinned_;
  optional<MemoryFormat> format_;
};

inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions device(Device device) { return device; }
inline TensorOptions requires_grad(bool is_wanted = true) { return TensorOptions().requires_grad(is_wanted); }
template <class T>
TensorOptions dtype() {
  return CppTypeToScalarType<T>::value;
}

template <class... T>
std::string str(const T&... parts) {
  warpproof::Message message;
  ((message.stream << parts), ...);
  return message.text();
}

}  // namespace c10

namespace caffe2 {
using c10::TypeMeta;
}

#define WARPPROOF_CHECK(type, condition, ...)                                                       \
  if (!(condition)) {                                                                               \
    std::string message_ = ::c10::str(__VA_ARGS__);                                                 \
    throw ::c10::Error(type, message_.empty() ? "Expected " #condition " to be true" : message_);   \
  }
#define TORCH_CHECK(condition, ...) WARPPROOF_CHECK("RuntimeError", condition, __VA_ARGS__)
#define TORCH_CHECK_VALUE(condition, ...) WARPPROOF_CHECK("ValueError", condition, __VA_ARGS__)
#define TORCH_CHECK_TYPE(condition, ...) WARPPROOF_CHECK("TypeError", condition, __VA_ARGS__)
#define TORCH_CHECK_INDEX(condition, ...) WARPPROOF_CHECK("IndexError", condition, __VA_ARGS__)
#define TORCH_CHECK_NOT_IMPLEMENTED(condition, ...) WARPPROOF_CHECK("NotImplementedError", condition, __VA_ARGS__)
#define TORCH_CHECK_EQ(left, right) TORCH_CHECK((left) == (right))
#define TORCH_CHECK_NE(left, right) TORCH_CHECK((left) != (right))
#define TORCH_CHECK_LE(left, right) TORCH_CHECK((left) <= (right))
#define TORCH_CHECK_LT(left, right) TORCH_CHECK((left) < (right))
#define TORCH_CHECK_GE(left, right) TORCH_CHECK((left) >= (right))
#define TORCH_CHECK_GT(left, right) TORCH_CHECK((left) > (right))
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY TORCH_CHECK
#define AT_ASSERT(...) do { TORCH_CHECK(__VA_ARGS__) } while (false)
#define AT_ASSERTM AT_ASSERT
#define AT_ERROR(...) throw ::c10::Error("RuntimeError", ::c10::str(__VA_ARGS__))
#define C10_THROW_ERROR(type, message) throw ::c10::Error(#type[0] == 'E' ? "RuntimeError" : #type, message)
#define TORCH_WARN(...) std::fprintf(stderr, "%s\n", ::c10::str(__VA_ARGS__).c_str());
#define TORCH_WARN_ONCE TORCH_WARN

namespace warpproof {

template <class T>
struct Codec<c10::ArrayRef<T>> : Codec<std::vector<T>> {};

template <>
struct Codec<c10::OptionalIntArrayRef> : Codec<std::optional<c10::IntArrayRef>> {};

template <>
struct Codec<c10::ScalarType> {
  static std::string type() { return "ScalarType"; }
  static Value encode(c10::ScalarType type) { return Value(Value::Constant, facts_of(type).python); }
  static c10::ScalarType decode(const Value& value) {
    expect(value.kind == Value::Constant);
    auto type = c10::ScalarType(0);
    while (type != c10::ScalarType::Undefined && value.text != facts_of(type).python) {
      type = c10::ScalarType(int(type) + 1);
    }
    return type;
  }
};

template <>
struct Codec<c10::Layout> {
  static Value encode(c10::Layout) { return Value(Value::Constant, "strided"); }
};

template <>
struct Codec<c10::MemoryFormat> {
  static Value encode(c10::MemoryFormat format) {
    const char* names[] = {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
    return Value(Value::Constant, names[int(format)]);
  }
};

template <>
struct Codec<c10::Device> {
  static std::string type() { return "Device"; }
  static Value encode(c10::Device device) { return Value(Value::Device, device.str()); }
  static c10::Device decode(const Value& value) {
    expect(value.kind == Value::Device);
    return value.text;
  }
};

template <>
struct Codec<c10::Scalar> {
  static std::string type() { return "Scalar"; }
  static Value encode(const c10::Scalar& scalar) { return scalar.value; }
  static c10::Scalar decode(const Value& given) {
    c10::Scalar scalar;
    scalar.value = as_number(given);
    expect(Value::Bool <= scalar.value.kind && scalar.value.kind <= Value::Real);
    return scalar;
  }
};

}  // namespace warpproof
