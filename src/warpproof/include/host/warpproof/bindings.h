// `PYBIND11_MODULE` and `TORCH_LIBRARY`.
#pragma once

#include "exports.h"
#include "tensor.h"

namespace pybind11 {

struct arg {
  explicit arg(const char* name) : name(name) {}
  template <class T>
  arg& operator=(const T& value) {
    return fallback = warpproof::encode(value), *this;
  }
  arg& noconvert() { return *this; }
  const char* name;
  std::optional<warpproof::Value> fallback;
};

inline std::nullopt_t none() { return std::nullopt; }
struct kw_only {};
struct gil_scoped_release {};
struct gil_scoped_acquire {};
template <class>
struct call_guard {};

namespace literals {
inline arg operator""_a(const char* name, size_t) { return arg(name); }
}

class module_ {
 public:
  template <class Callable, class... Extra>
  module_& def(const char* name, Callable callable, const Extra&... extras) {
    warpproof::Value names(warpproof::Value::List), defaults = names;
    (note(extras, names, defaults), ...);
    warpproof::publish(name, warpproof::wrap(callable), names, defaults);
    return *this;
  }
  std::string& doc() { return doc_; }

 private:
  template <class Extra>
  static void note(const Extra& extra, warpproof::Value& names, warpproof::Value& defaults) {
    if constexpr (std::is_same_v<Extra, arg>) {
      names.add(warpproof::encode(extra.name));
      if (extra.fallback) defaults.add(*extra.fallback);
    }
  }
  std::string doc_;
};

using module = module_;

}  // namespace pybind11

namespace py = pybind11;

#define PYBIND11_MODULE(name, variable, ...)                \
  static void warpproof_bind(::pybind11::module_&);         \
  static ::warpproof::AtStart warpproof_module([] {         \
    ::pybind11::module_ module;                             \
    warpproof_bind(module);                                 \
  });                                                       \
  static void warpproof_bind(::pybind11::module_& variable)

namespace c10 {
enum class DispatchKey { CPU, CUDA, Meta, CompositeExplicitAutograd, CompositeImplicitAutograd, Autograd };
}

namespace torch {

template <class Callable>
Callable wrap_pybind_function(Callable callable) {
  return callable;
}

// A function is published as `namespace::name/key`.
class Library {
 public:
  Library(const char* space, const char* key) : space_(space), key_(key) {}
  Library& def(const std::string& schema) { return ask("define", space_, schema), *this; }
  template <class Callable>
  Library& def(const std::string& schema, Callable callable) {
    warpproof::Function* function = warpproof::wrap(callable);
    size_t start = schema.find('(');
    def(start == schema.npos ? schema + inferred(*function) : schema);
    return add(schema.substr(0, start), key_, function);
  }
  template <class Callable>
  Library& impl(const std::string& name, Callable callable) {
    return add(name, key_, warpproof::wrap(callable));
  }
  template <class Callable>
  Library& impl(const std::string& name, DeviceType device, Callable callable) {
    return add(name, device == kCUDA ? "CUDA" : "CPU", warpproof::wrap(callable));
  }
  template <class Callable>
  Library& impl(const std::string& name, DispatchKey key, Callable callable) {
    const char* keys[] = {"CPU", "CUDA", "Meta", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "Autograd"};
    return add(name, keys[int(key)], warpproof::wrap(callable));
  }

 private:
  Library& add(const std::string& name, const char* key, warpproof::Function* function) {
    std::string whole = name.find("::") == name.npos ? space_ + ("::" + name) : name;
    return warpproof::publish(whole + "/" + key, function), *this;
  }
  static std::string inferred(const warpproof::Function& function) {
    std::string parameters;
    for (size_t at = 0; at < function.types.size(); ++at) {
      parameters += (at ? ", " : "") + function.types[at] + " _" + std::to_string(at);
    }
    return "(" + parameters + ") -> " + function.result;
  }
  const char *space_, *key_;
};

}  // namespace torch

#define WARPPROOF_LIBRARY(space, key, variable, unique)                           \
  static void C10_CONCATENATE(warpproof_fill, unique)(::torch::Library&);         \
  static ::warpproof::AtStart C10_CONCATENATE(warpproof_library, unique)([] {     \
    ::torch::Library library(#space, #key);                                       \
    C10_CONCATENATE(warpproof_fill, unique)(library);                             \
  });                                                                             \
  static void C10_CONCATENATE(warpproof_fill, unique)(::torch::Library & variable)
#define TORCH_LIBRARY_IMPL(space, key, variable) WARPPROOF_LIBRARY(space, key, variable, __COUNTER__)
#define TORCH_LIBRARY(space, variable) TORCH_LIBRARY_IMPL(space, CompositeImplicitAutograd, variable)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_FN(function) function
