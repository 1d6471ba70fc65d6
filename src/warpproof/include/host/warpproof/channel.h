// How host code, in a process of its own, asks warpproof for something.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace warpproof {

// Keeps a Python tensor alive.
class Handle {
 public:
  struct Cell {
    int64_t number, owners;
    std::vector<int64_t> sizes, strides;
  };
  Handle() = default;
  explicit Handle(int64_t number);
  Handle(const Handle& other);
  Handle& operator=(Handle other);
  ~Handle();
  Cell* cell = nullptr;
};

struct Value {
  // A constant is named as in `torch`, such as `float32`. An unread float is a signalling NaN.
  enum Kind { None, Bool, Integer, Real, Text, Bytes, List, Tuple, Tensor, Constant, Device, Unread };
  explicit Value(Kind kind = None, int64_t integer = 0);
  Value(Kind kind, std::string_view text);
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(Value other);
  ~Value();
  Value& add(Value item);

  Kind kind;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<Value> items;
  Handle handle;
};

// Becomes a Python exception of that type.
struct Error : std::runtime_error {
  Error(const char* type, const std::string& message) : runtime_error(message), type(type) {}
  const char* what_without_backtrace() const { return what(); }
  std::string msg() const { return what(); }
  const char* type;
};

// A value is not of the type that a function takes.
struct Mismatch {};

inline void expect(bool is_fit) {
  if (!is_fit) throw Mismatch{};
}

Value exchange(const char* request, const Value& arguments);

// Each has `encode`, `decode`, and `type` as an operator's schema writes it.
template <class T, class = void>
struct Codec;

template <class T>
Value encode(const T& value) {
  return Codec<std::decay_t<const T>>::encode(value);
}

template <class... T>
Value items_of(Value::Kind kind, const T&... items) {
  Value all(kind);
  (all.add(encode(items)), ...);
  return all;
}

template <class Result = void, class... T>
Result ask(const char* request, const T&... arguments) {
  Value answer = exchange(request, items_of(Value::List, arguments...));
  if constexpr (!std::is_void_v<Result>) return Codec<Result>::decode(answer);
}

template <>
struct Codec<Value> {
  static Value encode(const Value& value) { return value; }
  static Value decode(const Value& value) { return value; }
};

// From then on, any arithmetic with it traps.
float unread_float(const Value& value);

// As in pybind11, a tensor with one element may stand for a number.
inline Value as_number(const Value& value) {
  if (value.kind == Value::Unread) ask("unread");
  return value.kind == Value::Tensor ? ask<Value>("operator", Value(Value::Text, "item"), value) : value;
}

template <>
struct Codec<bool> {
  static std::string type() { return "bool"; }
  static Value encode(bool value) { return Value(Value::Bool, value); }
  static bool decode(const Value& given) {
    Value value = as_number(given);
    expect(value.kind <= Value::Real);
    return value.integer || value.real;
  }
};

template <class T>
struct Codec<T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>>> {
  static std::string type() { return std::is_same_v<T, int64_t> ? "int" : "int" + std::to_string(8 * sizeof(T)); }
  static Value encode(T value) { return Value(Value::Integer, int64_t(value)); }
  static T decode(const Value& given) {
    Value value = as_number(given);
    expect(value.kind == Value::Integer || value.kind == Value::Bool);
    expect(int64_t(T(value.integer)) == value.integer && !(std::is_unsigned_v<T> && value.integer < 0));
    return T(value.integer);
  }
};

template <class T>
struct Codec<T, std::enable_if_t<std::is_floating_point_v<T>>> {
  static std::string type() { return std::is_same_v<T, double> ? "float" : "float32"; }
  static Value encode(T real) {
    Value value(Value::Real);
    value.real = real;
    return value;
  }
  static T decode(const Value& given) {
    if constexpr (std::is_same_v<T, float>) {
      if (given.kind == Value::Tensor) return decode(ask<Value>("float_item", given));
      if (given.kind == Value::Unread) return unread_float(given);
    }
    Value value = as_number(given);
    expect(Value::Bool <= value.kind && value.kind <= Value::Real);
    return value.kind == Value::Real ? value.real : double(value.integer);
  }
};

template <>
struct Codec<std::string> {
  static std::string type() { return "str"; }
  static Value encode(std::string_view text) { return Value(Value::Text, text); }
  static std::string decode(const Value& value) {
    expect(value.kind == Value::Text || value.kind == Value::Bytes);
    return value.text;
  }
};

template <>
struct Codec<std::string_view> : Codec<std::string> {};

template <>
struct Codec<const char*> {
  static Value encode(const char* text) { return Value(Value::Text, text); }
};

template <class T>
struct Codec<T*> {
  static std::string type() { return "pointer"; }
  static Value encode(T* pointer) { return Value(Value::Integer, int64_t(pointer)); }
  static T* decode(const Value& value) {
    expect(value.kind == Value::None || value.kind == Value::Integer);
    return (T*)value.integer;
  }
};

template <>
struct Codec<std::nullopt_t> {
  static Value encode(std::nullopt_t) { return Value(); }
};

template <class T>
struct Codec<std::optional<T>> {
  static std::string type() { return Codec<T>::type() + "?"; }
  static Value encode(const std::optional<T>& value) { return value ? Codec<T>::encode(*value) : Value(); }
  static auto decode(const Value& value) {
    using Held = std::optional<decltype(Codec<T>::decode(value))>;
    return value.kind == Value::None ? Held() : Held(Codec<T>::decode(value));
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static std::string type() { return Codec<T>::type() + "[]"; }
  template <class Sequence>
  static Value encode(const Sequence& items) {
    Value all(Value::List);
    for (const T& item : items) all.add(Codec<T>::encode(item));
    return all;
  }
  static std::vector<T> decode(const Value& value) {
    expect(value.kind == Value::List);
    std::vector<T> items;
    for (const Value& item : value.items) items.push_back(Codec<T>::decode(item));
    return items;
  }
};

template <class T, size_t N>
struct Codec<std::array<T, N>> : Codec<std::vector<T>> {
  static std::array<T, N> decode(const Value& value) {
    expect(value.kind == Value::List && value.items.size() == N);
    std::array<T, N> items;
    for (size_t at = 0; at < N; ++at) items[at] = Codec<T>::decode(value.items[at]);
    return items;
  }
};

template <class Whole, class... T>
struct TupleCodec {
  static std::string type() {
    std::string parts = (std::string() + ... + (", " + Codec<std::decay_t<T>>::type()));
    return "(" + parts.erase(0, 2) + ")";
  }
  static Value encode(const Whole& whole) {
    return std::apply([](const auto&... items) { return items_of(Value::Tuple, items...); }, whole);
  }
  static Whole decode(const Value& value) {
    expect(value.kind == Value::List && value.items.size() == sizeof...(T));
    return decode_items(value, std::index_sequence_for<T...>());
  }
  template <size_t... At>
  static Whole decode_items(const Value& value, std::index_sequence<At...>) {
    return Whole{Codec<T>::decode(value.items[At])...};
  }
};

template <class... T>
struct Codec<std::tuple<T...>> : TupleCodec<std::tuple<T...>, T...> {};

template <class First, class Second>
struct Codec<std::pair<First, Second>> : TupleCodec<std::pair<First, Second>, First, Second> {};

}  // namespace warpproof
