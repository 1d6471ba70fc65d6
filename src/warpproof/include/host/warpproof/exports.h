// The functions that Python may call.
#pragma once

#include "channel.h"

namespace warpproof {

struct Function {
  virtual Value call(const std::vector<Value>& arguments) = 0;
  std::vector<std::string> types;
  std::string result = "()";
};

// `names` and `defaults` are empty, or are for the last parameters.
void publish(const std::string& name, Function* function, const Value& names = Value(Value::List),
             const Value& defaults = Value(Value::List));

// Its function runs once all static objects are made.
struct AtStart {
  explicit AtStart(void (*function)());
};

template <class Callable, class Result, class... Parameter>
struct Wrapped : Function {
  explicit Wrapped(Callable callable) : callable(callable) {
    (types.push_back(Codec<std::decay_t<Parameter>>::type()), ...);
    if constexpr (!std::is_void_v<Result>) result = Codec<std::decay_t<Result>>::type();
  }
  Value call(const std::vector<Value>& arguments) override {
    expect(arguments.size() == sizeof...(Parameter));
    return call_with(arguments, std::index_sequence_for<Parameter...>());
  }
  template <size_t... At>
  Value call_with(const std::vector<Value>& arguments, std::index_sequence<At...>) {
    std::tuple<decltype(Codec<std::decay_t<Parameter>>::decode(Value()))...> held{
        Codec<std::decay_t<Parameter>>::decode(arguments[At])...};
    if constexpr (std::is_void_v<Result>) {
      callable(std::get<At>(held)...);
      return Value();
    } else {
      return encode(callable(std::get<At>(held)...));
    }
  }
  Callable callable;
};

template <class Result, class... Parameter>
Function* wrap(Result (*function)(Parameter...)) {
  return new Wrapped<decltype(function), Result, Parameter...>(function);
}

template <class Lambda, class Result, class... Parameter>
Function* wrap(Lambda lambda, Result (Lambda::*)(Parameter...) const) {
  return new Wrapped<Lambda, Result, Parameter...>(lambda);
}

template <class Lambda, class = decltype(&Lambda::operator())>
Function* wrap(Lambda lambda) {
  return wrap(lambda, &Lambda::operator());
}

}  // namespace warpproof
