#include "kernels/loops.hpp"

#include "base/element.hpp"
#include "kernels/tasks.hpp"

namespace regrad::kernels {
namespace {

template <class Function, class Result, class... Operands, size_t... I>
Loop loopOver(std::index_sequence<I...> /*positions*/) {
  return [](const void* const* operands, const int64_t* strides, void* result, int64_t count) {
    const std::tuple arrays{static_cast<const Operands*>(operands[I])...};
    const std::array steps{strides[I]...};
    for (int64_t i = 0; i < count; ++i) {
      static_cast<Result*>(result)[i] =
          static_cast<Result>(Function{}(std::get<I>(arrays)[i * steps[I]]...));
    }
  };
}

template <class Result, class... Operands, class Function>
Loop loop(Function /*function*/) {
  return loopOver<Function, Result, Operands...>(std::index_sequence_for<Operands...>());
}

template <class T>
Loop integerLoop(Scalar function) {
  using U = uint64_t;  // whose arithmetic wraps
  switch (function) {
    case Scalar::neg: return loop<T, T>([](U a) { return 0 - a; });
    case Scalar::abs: return loop<T, T>([](int64_t a) { return a < 0 ? 0 - U(a) : U(a); });
    case Scalar::add: return loop<T, T, T>([](U a, U b) { return a + b; });
    case Scalar::sub: return loop<T, T, T>([](U a, U b) { return a - b; });
    case Scalar::mul: return loop<T, T, T>([](U a, U b) { return a * b; });
    case Scalar::min: return loop<T, T, T>([](T a, T b) { return std::min(a, b); });
    case Scalar::max: return loop<T, T, T>([](T a, T b) { return std::max(a, b); });
    case Scalar::equal: return loop<bool, T, T>([](T a, T b) { return a == b; });
    case Scalar::less: return loop<bool, T, T>([](T a, T b) { return a < b; });
    case Scalar::lessEqual: return loop<bool, T, T>([](T a, T b) { return a <= b; });
    case Scalar::bitAnd: return loop<T, T, T>([](T a, T b) { return a & b; });
    case Scalar::bitOr: return loop<T, T, T>([](T a, T b) { return a | b; });
    case Scalar::bitXor: return loop<T, T, T>([](T a, T b) { return a ^ b; });
    case Scalar::shiftRight:
      return loop<T, T, T>([](int64_t a, U b) { return a >> std::min<U>(b, 63); });
    case Scalar::select:
      return loop<T, uint8_t, T, T>([](uint8_t a, T b, T c) { return a != 0 ? b : c; });
    case Scalar::clamp:
      return loop<T, T, T, T>([](T a, T b, T c) { return std::min(std::max(a, b), c); });
    default: return nullptr;
  }
}

template <class From>
Loop castLoop(DType to) {
  const auto as = []<class To>(To) {
    return loop<To, From>([](From x) { return convertNumber<To>(x); });
  };
  switch (to) {
    case DType::boolean: return loop<bool, From>([](From x) { return x != 0; });
    case DType::uint8: return as(uint8_t{});
    case DType::int32: return as(int32_t{});
    case DType::int64: return as(int64_t{});
    case DType::float32: return as(float{});
    case DType::float64: return as(double{});
    default: return nullptr;
  }
}

}  // namespace

Loop findLoop(Scalar function, DType operands, DType result) {
  const bool casts = function == Scalar::cast;
  switch (operands) {
    case DType::uint8: return casts ? castLoop<uint8_t>(result) : integerLoop<uint8_t>(function);
    case DType::int32: return casts ? castLoop<int32_t>(result) : integerLoop<int32_t>(function);
    case DType::int64: return casts ? castLoop<int64_t>(result) : integerLoop<int64_t>(function);
    case DType::boolean: return casts ? castLoop<uint8_t>(result) : nullptr;
    case DType::float32: return casts ? castLoop<float>(result) : nullptr;
    case DType::float64: return casts ? castLoop<double>(result) : nullptr;
    default: return nullptr;
  }
}

Kernel elementwise(Loop loop, const Strided& operands, const Ints& bytes) {
  return {[loop, bytes, merged = mergeAxes(operands),
           total = product(operands.shape)](const Call& call) {
    const Ints& shape = merged.shape;
    forRanges(call.pool, total, 1, [&](int64_t at, int64_t end) {
      while (at < end) {
        Index index;
        int64_t rest = at;
        for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
          index[axis] = rest % shape[axis];
        std::array<const void*, 3> arrays;
        std::array<int64_t, 3> strides;
        for (size_t i = 0; i < merged.strides.size(); ++i) {
          arrays[i] = call.in<std::byte>(i) + offsetOf(index, merged.strides[i]) * bytes[i];
          strides[i] = merged.strides[i].back();
        }
        const int64_t count = std::min(end - at, shape.back() - index[shape.size() - 1]);
        loop(arrays.data(), strides.data(), call.out<std::byte>(0) + at * bytes.back(), count);
        at += count;
      }
    });
  }};
}

}  // namespace regrad::kernels
