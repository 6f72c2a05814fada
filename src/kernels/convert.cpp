#include "kernels/convert.hpp"

#include <utility>

#include "base/element.hpp"
#include "base/memory.hpp"
#include "kernels/simd.hpp"
#include "kernels/tasks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convert.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace regrad::kernels::HWY_NAMESPACE {
namespace {

using namespace vec;

template <class T>
using Tag = hn::Rebind<T, hn::ScalableTag<float>>;

// Each format reads and writes one vector.

HWY_NOINLINE void writeEachLane(DType dtype, Floats x, void* to) {
  std::array<float, kLanes> lanes;
  hn::StoreU(x, kFloats, lanes.data());
  for (int64_t i = 0; i < kLanes; ++i) storeElement(dtype, to, i, lanes[i]);
}

struct Float16 {
  using Stored = uint16_t;
#if HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR
  // Highway's emulation truncates, and knows no infinity.
  static HWY_INLINE Floats read(const Stored* from) {
    std::array<float, kLanes> lanes;
    std::transform(from, from + kLanes, lanes.begin(), fromFloat16);
    return hn::LoadU(kFloats, lanes.data());
  }
  static HWY_INLINE void write(Floats x, Stored* to) { writeEachLane(DType::float16, x, to); }
#else
  static HWY_INLINE Floats read(const Stored* from) {
    const Tag<hwy::float16_t> halves;
    return hn::PromoteTo(kFloats, hn::BitCast(halves, hn::LoadU(Tag<Stored>(), from)));
  }
  static HWY_INLINE void write(Floats x, Stored* to) {
    const Tag<Stored> stored;
    hn::StoreU(hn::BitCast(stored, hn::DemoteTo(Tag<hwy::float16_t>(), x)), stored, to);
  }
#endif
};

struct Bfloat16 {
  using Stored = uint16_t;
  static HWY_INLINE Floats read(const Stored* from) {
    return hn::BitCast(kFloats,
                       hn::ShiftLeft<16>(hn::PromoteTo(kInts, hn::LoadU(Tag<Stored>(), from))));
  }
  /// Adding just under a half, and the last bit that is kept, rounds the upper half to nearest
  /// even.
  static HWY_INLINE auto carried(Floats x) {
    const Tag<uint32_t> words;
    const auto bits = hn::BitCast(words, hn::IfThenElse(hn::IsNaN(x), splat(NAN), x));
    return bits + hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1)) + hn::Set(words, 0x7fff);
  }
  static HWY_INLINE void write(Floats x, Stored* to) {
    const auto upper = hn::BitCast(kInts, hn::ShiftRight<16>(carried(x)));
    hn::StoreU(hn::DemoteTo(Tag<Stored>(), upper), Tag<Stored>(), to);
  }
};

template <class T>
struct Integer {
  using Stored = T;
  static HWY_INLINE Floats read(const T* from) {
    if constexpr (sizeof(T) == 4) {
      return hn::ConvertTo(kFloats, hn::LoadU(kInts, from));
    } else {
      return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(Tag<T>(), from)));
    }
  }
  /// Vector conversions saturate, so NaN and what must wrap go one by one.
  static HWY_INLINE void write(Floats x, T* to) {
    constexpr float kLeast = std::numeric_limits<T>::min();
    constexpr float kEnd = static_cast<float>(std::numeric_limits<T>::max() + 1.0);
    if (!hn::AllTrue(kFloats, hn::And(x >= splat(kLeast), x < splat(kEnd)))) {
      writeEachLane(dtype_of<T>(), x, to);
    } else if constexpr (sizeof(T) == 4) {
      hn::StoreU(hn::ConvertTo(kInts, x), kInts, to);
    } else {
      hn::StoreU(hn::DemoteTo(Tag<T>(), hn::ConvertTo(kInts, x)), Tag<T>(), to);
    }
  }
};

template <class Format>
using Stored = Format::Stored;
template <class Format>
using Lanes = std::array<Stored<Format>, kLanes>;

/// Callers convert a tile and then work on it, which leaves memory idle unless it is asked ahead.
constexpr int64_t kAhead = 1024;

template <class Format>
void load(const void* array, int64_t stride, float* values, int64_t count) {
  const auto* from = static_cast<const Stored<Format>*>(array);
  int64_t at = 0;
  for (; stride == 1 && at + kLanes <= count; at += kLanes) {
    __builtin_prefetch(from + at + kAhead);
    Whole{at}.store(Format::read(from + at), values);
  }
  for (; at < count; at += kLanes) {
    const Partial part{at, std::min(kLanes, count - at)};
    Lanes<Format> lanes{};
    for (int64_t i = 0; i < part.count; ++i) lanes[i] = from[(at + i) * stride];
    part.store(Format::read(lanes.data()), values);
  }
}

template <class Format>
void store(const float* values, void* array, int64_t count) {
  auto* to = static_cast<Stored<Format>*>(array);
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    __builtin_prefetch(to + at + kAhead, 1);
    Format::write(Whole{at}.load(values), to + at);
  }
  if (at == count) return;
  Lanes<Format> lanes;
  Format::write(Partial{at, count - at}.load(values), lanes.data());
  std::copy_n(lanes.data(), std::min(kLanes, count - at), to + at);
}

template <class Format>
void roundTo(const float* values, float* result, int64_t count) {
  Lanes<Format> lanes;
  for (int64_t at = 0; at < count; at += kLanes) {
    const Partial part{at, std::min(kLanes, count - at)};
    const bool whole = part.count == kLanes;
    Format::write(whole ? Whole{at}.load(values) : part.load(values), lanes.data());
    whole ? Whole{at}.store(Format::read(lanes.data()), result)
          : part.store(Format::read(lanes.data()), result);
  }
}

template <>
void roundTo<Bfloat16>(const float* values, float* result, int64_t count) {
  const auto upper = hn::Set(Tag<uint32_t>(), 0xffff0000);
  forEachVector<float>(0, count, [=](auto part) {
    part.store(hn::BitCast(kFloats, hn::And(Bfloat16::carried(part.load(values)), upper)), result);
  });
}

template <class Format>
constexpr Codec kCodec = {load<Format>, store<Format>, roundTo<Format>, sizeof(Stored<Format>)};

Codec vectorCodec(DType dtype) {
  switch (dtype) {
    case DType::float16: return kCodec<Float16>;
    case DType::bfloat16: return kCodec<Bfloat16>;
    case DType::int8: return kCodec<Integer<int8_t>>;
    case DType::uint8: return kCodec<Integer<uint8_t>>;
    case DType::int32: return kCodec<Integer<int32_t>>;
    default: return {};
  }
}

}  // namespace
}  // namespace regrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace regrad::kernels {

HWY_EXPORT(vectorCodec);

namespace {

constexpr int kFirstNarrow = static_cast<int>(DType::float8_e4m3fn);
constexpr int kNarrowCount = static_cast<int>(DType::float6_e3m2fn) + 1 - kFirstNarrow;

std::array<float, 256> valuesOfCodes(DType dtype) {
  std::array<float, 256> values;
  for (int i = 0; i < 256; ++i) {
    const auto code = static_cast<uint8_t>(i);
    values[i] = loadElement<float>(dtype, &code, 0);
  }
  return values;
}

template <int Type>
void lookUp(const void* array, int64_t stride, float* values, int64_t count) {
  static const std::array<float, 256> table = valuesOfCodes(static_cast<DType>(Type));
  for (int64_t i = 0; i < count; ++i)
    values[i] = table[static_cast<const uint8_t*>(array)[i * stride]];
}

template <int... Offset>
Codec narrowCodec(DType dtype, std::integer_sequence<int, Offset...> /*all*/) {
  constexpr std::array kLoads = {lookUp<kFirstNarrow + Offset>...};
  return {.load = kLoads.at(static_cast<int>(dtype) - kFirstNarrow), .bytes = 1};
}

/// A converted operand, with the place of its copy in the scratch.
struct Copy : Converted {
  Codec codec;
  size_t at;

  float* values(const Call& call) const { return reinterpret_cast<float*>(call.scratch + at); }
};

std::vector<Copy> copiesOf(const std::vector<Converted>& operands, size_t& scratchBytes) {
  std::vector<Copy> copies;
  for (const Converted& operand : operands) {
    const size_t at = roundUp(scratchBytes, kAlignment);
    copies.push_back({operand, codecOf(operand.dtype), at});
    scratchBytes = at + operand.count * sizeof(float);
  }
  return copies;
}

}  // namespace

Codec codecOf(DType dtype) {
  if (isNarrow(dtype)) return narrowCodec(dtype, std::make_integer_sequence<int, kNarrowCount>());
  return HWY_DYNAMIC_DISPATCH(vectorCodec)(dtype);
}

Kernel throughFloat32(Kernel kernel, const Conversions& conversions) {
  if (conversions.inputs.empty() && conversions.outputs.empty()) return kernel;
  const size_t inputCount = conversions.inputCount;
  const size_t outputCount = conversions.outputCount;
  // The scratch holds the kernel's own, the lists of operands that it sees, and the copies.
  const size_t listsAt = roundUp(kernel.scratchBytes, kAlignment);
  size_t bytes = listsAt + (inputCount + outputCount) * sizeof(void*);
  const std::vector<Copy> loads = copiesOf(conversions.inputs, bytes);
  const std::vector<Copy> stores = copiesOf(conversions.outputs, bytes);
  const auto run = [=, inner = std::move(kernel.run)](const Call& call) {
    auto* inputs = reinterpret_cast<const void**>(call.scratch + listsAt);
    auto* outputs = reinterpret_cast<void**>(call.scratch + listsAt) + inputCount;
    std::copy_n(call.inputs, inputCount, inputs);
    std::copy_n(call.outputs, outputCount, outputs);
    for (const Copy& copy : loads) {
      inputs[copy.index] = copy.values(call);
      forRanges(call.pool, copy.count, 1, [&](int64_t begin, int64_t end) {
        copy.codec.load(call.in<std::byte>(copy.index) + begin * copy.codec.bytes, 1,
                        copy.values(call) + begin, end - begin);
      });
    }
    for (const Copy& copy : stores) outputs[copy.index] = copy.values(call);
    inner({inputs, outputs, call.scratch, call.pool});
    for (const Copy& copy : stores) {
      forRanges(call.pool, copy.count, 1, [&](int64_t begin, int64_t end) {
        copy.codec.store(copy.values(call) + begin,
                         call.out<std::byte>(copy.index) + begin * copy.codec.bytes, end - begin);
      });
    }
  };
  return {run, bytes};
}

}  // namespace regrad::kernels
#endif
