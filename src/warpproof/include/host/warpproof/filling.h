// Calls a plain host function. Each parameter starts as zero, and a lambda fills it in.
#pragma once

#include "exports.h"

namespace warpproof {

template <class T, class = void>
constexpr bool has_codec = false;
template <class T>
constexpr bool has_codec<T, std::void_t<decltype(&Codec<T>::decode)>> = true;

template <class T>
std::string type_name() {
  if constexpr (has_codec<T>) return Codec<T>::type();
  return "struct";
}

struct Fill {
  template <class T>
  void operator()(T& target, const Value& value) const {
    if constexpr (std::is_array_v<T>) {
      expect(value.kind == Value::List && value.items.size() == std::extent_v<T>);
      for (size_t at = 0; at < std::extent_v<T>; ++at) (*this)(target[at], value.items[at]);
    } else if constexpr (!std::is_class_v<T> && std::is_convertible_v<T, const void*>) {
      void* address = value.kind == Value::Tensor ? ask<void*>("address", value) : Codec<void*>::decode(value);
      std::memcpy((void*)&target, &address, sizeof address);  // `__restrict__` hides a pointer from templates
    } else if constexpr (has_codec<T>) {
      target = Codec<T>::decode(value);
    } else if constexpr (!std::is_aggregate_v<T> && std::is_constructible_v<T, float>) {
      target = T(Codec<float>::decode(value));  // such as `half`
    } else {
      throw Mismatch{};
    }
  }
};
constexpr Fill fill;

template <class Result, class... Parameter, class... Filler>
Function* wrap_filling(Result (*function)(Parameter...), Filler... fillers) {
  static_assert(sizeof...(Parameter) == sizeof...(Filler), "give the function one argument for each parameter");
  struct Filled : Function {
    Filled(Result (*function)(Parameter...), Filler... fillers) : function(function), fillers(fillers...) {}
    Value call(const std::vector<Value>& arguments) override {
      std::tuple<std::decay_t<Parameter>...> held{};
      const Value* next = arguments.data();
      std::apply([&](auto&... it) { std::apply([&](auto&... fill) { (fill(it, *next++), ...); }, fillers); }, held);
      if constexpr (std::is_void_v<Result>) {
        return std::apply(function, held), Value();
      } else {
        return encode(std::apply(function, held));
      }
    }
    Result (*function)(Parameter...);
    std::tuple<Filler...> fillers;
  };
  Function* filled = new Filled(function, fillers...);
  (filled->types.push_back(type_name<std::decay_t<Parameter>>()), ...);
  return filled;
}

}  // namespace warpproof
