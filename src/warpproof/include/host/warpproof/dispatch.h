// The `AT_DISPATCH` family, and the types that sums are kept in.
#pragma once

#include "tensor.h"

namespace at {

template <class T>
using opmath_type = std::conditional_t<std::is_class_v<T>, float, T>;
template <class T, bool IsCuda>
using acc_type = std::conditional_t<
    std::is_same_v<T, bool>, bool,
    std::conditional_t<std::is_integral_v<T>, int64_t,
                       std::conditional_t<std::is_same_v<T, float> && !IsCuda, double, opmath_type<T>>>>;

inline ScalarType toOpMathType(ScalarType type) { return isFloatingType(type) && elementSize(type) < 4 ? kFloat : type; }
inline ScalarType toAccumulateType(ScalarType type, bool is_cuda) {
  return isIntegralType(type, false) ? kLong : type == kFloat && !is_cuda ? kDouble : toOpMathType(type);
}

// Older versions take `type()` too. None takes `dtype()`.
inline ScalarType dispatched(ScalarType type) { return type; }
inline ScalarType dispatched(const DeprecatedTypeProperties& type) { return type.scalarType(); }
void dispatched(const TypeMeta&) = delete;

}  // namespace at

#define AT_DISPATCH_SWITCH(TYPE, NAME, ...)                                                   \
  [&] {                                                                                       \
    const auto dispatched_ = ::at::dispatched(TYPE);                                          \
    switch (dispatched_) {                                                                    \
      __VA_ARGS__                                                                             \
      default:                                                                                \
        throw ::c10::Error("NotImplementedError",                                             \
                           ::c10::str('"', NAME, "\" not implemented for '", dispatched_, "'")); \
    }                                                                                         \
  }()

#define AT_PRIVATE_CASE_TYPE_USING_HINT(TYPE, HINT, ...)                  \
  case TYPE: {                                                            \
    using HINT [[maybe_unused]] = ::c10::impl::ScalarTypeToCPPTypeT<TYPE>; \
    return __VA_ARGS__();                                                 \
  }
#define AT_DISPATCH_CASE(TYPE, ...) AT_PRIVATE_CASE_TYPE_USING_HINT(TYPE, scalar_t, __VA_ARGS__)

#define WARPPROOF_CASES(A, B, ...) AT_DISPATCH_CASE(::c10::A, __VA_ARGS__) AT_DISPATCH_CASE(::c10::B, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) WARPPROOF_CASES(kDouble, kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...) WARPPROOF_CASES(kHalf, kBFloat16, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)                                              \
  WARPPROOF_CASES(kByte, kChar, __VA_ARGS__) WARPPROOF_CASES(kInt, kLong, __VA_ARGS__)    \
  AT_DISPATCH_CASE(::c10::kShort, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) \
  AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__)

// A family of types, and up to three more.
#define WARPPROOF_DISPATCH0(FAMILY, TYPE, NAME, ...) AT_DISPATCH_SWITCH(TYPE, NAME, AT_DISPATCH_CASE_##FAMILY(__VA_ARGS__))
#define WARPPROOF_DISPATCH1(FAMILY, A, TYPE, NAME, ...) \
  AT_DISPATCH_SWITCH(TYPE, NAME, AT_DISPATCH_CASE_##FAMILY(__VA_ARGS__) AT_DISPATCH_CASE(A, __VA_ARGS__))
#define WARPPROOF_DISPATCH2(FAMILY, A, B, TYPE, NAME, ...)                                                \
  AT_DISPATCH_SWITCH(TYPE, NAME, AT_DISPATCH_CASE_##FAMILY(__VA_ARGS__) AT_DISPATCH_CASE(A, __VA_ARGS__)  \
                                     AT_DISPATCH_CASE(B, __VA_ARGS__))
#define WARPPROOF_DISPATCH3(FAMILY, A, B, C, TYPE, NAME, ...)                                             \
  AT_DISPATCH_SWITCH(TYPE, NAME, AT_DISPATCH_CASE_##FAMILY(__VA_ARGS__) AT_DISPATCH_CASE(A, __VA_ARGS__)  \
                                     AT_DISPATCH_CASE(B, __VA_ARGS__) AT_DISPATCH_CASE(C, __VA_ARGS__))

#define AT_DISPATCH_FLOATING_TYPES(...) WARPPROOF_DISPATCH0(FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) WARPPROOF_DISPATCH1(FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) WARPPROOF_DISPATCH2(FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND3(...) WARPPROOF_DISPATCH3(FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) WARPPROOF_DISPATCH1(FLOATING_TYPES, ::c10::kHalf, __VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(...) WARPPROOF_DISPATCH0(REDUCED_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) WARPPROOF_DISPATCH0(INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES_AND(...) WARPPROOF_DISPATCH1(INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) WARPPROOF_DISPATCH0(ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) WARPPROOF_DISPATCH1(ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) WARPPROOF_DISPATCH2(ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND3(...) WARPPROOF_DISPATCH3(ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_INDEX_TYPES(TYPE, NAME, ...)                                                     \
  AT_DISPATCH_SWITCH(TYPE, NAME, AT_PRIVATE_CASE_TYPE_USING_HINT(::c10::kInt, index_t, __VA_ARGS__)  \
                                     AT_PRIVATE_CASE_TYPE_USING_HINT(::c10::kLong, index_t, __VA_ARGS__))
