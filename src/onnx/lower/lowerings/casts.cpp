#include "onnx/lower/lowerings/casts.hpp"

#include <fast_float/fast_float.h>

#include <charconv>

#include "base/element.hpp"
#include "base/narrow.hpp"
#include "ops/quantized.hpp"

namespace regrad::onnx {
namespace {

/// Runs `convert` on the host, for a result of the shape of `x`.
Value mapOnHost(const std::string& name, Value x, DType to,
                std::function<Tensor(const Tensor&)> convert) {
  return hostCall(name, {x}, {{to, {x.shape().begin(), x.shape().end()}}},
                  [convert = std::move(convert)](const std::vector<Tensor>& operands) {
                    return std::vector{convert(operands[0])};
                  })[0];
}

/// A float has the fewest digits that read back as the same number.
std::string spelled(const Tensor& x, int64_t i) {
  if (x.dtype() == DType::uint64) return std::to_string(elementOf<uint64_t>(x, i));
  if (!isFloat(x.dtype()) && !isNarrowFloat(x.dtype())) {
    return std::to_string(elementOf<int64_t>(x, i));
  }
  const auto value = elementOf<double>(x, i);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  return x.dtype() == DType::float64 ? fmt::format("{}", value)
                                     : fmt::format("{}", static_cast<float>(value));
}

Value toText(Value x) {
  return mapOnHost("Cast", x, DType::string, [](const Tensor& numbers) {
    std::vector<std::string> texts(numbers.size());
    for (int64_t i = 0; i < numbers.size(); ++i) texts[i] = spelled(numbers, i);
    return Tensor::strings(texts, numbers.shape());
  });
}

/// Stores `text` if all of it spells a T.
template <class T>
bool parseAs(std::string_view text, Tensor& numbers, int64_t i) {
  T value{};
  const char* end = text.data() + text.size();
  if constexpr (std::is_integral_v<T>) {
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || stop != end) return false;
  } else {
    // Unlike the standard's, it reads 1e999 as infinity.
    const auto [stop, error] =
        fast_float::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc::invalid_argument || stop != end) return false;
  }
  storeElement(numbers.dtype(), numbers.mutable_data(), i, value);
  return true;
}

Value fromText(Value x, DType to) {
  return mapOnHost("Cast", x, to, [to](const Tensor& texts) {
    Tensor numbers(to, texts.shape());
    for (int64_t i = 0; i < texts.size(); ++i) {
      const std::string_view given = texts.values<std::string_view>()[i];
      std::string_view text = given.substr(0, given.find_last_not_of(" \t\r\n") + 1);
      text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
      if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
      // A double cannot hold every 64-bit integer.
      const bool isWhole = isInteger(to) && (parseAs<int64_t>(text, numbers, i) ||
                                             parseAs<uint64_t>(text, numbers, i));
      if (isWhole || parseAs<double>(text, numbers, i)) continue;
      fail("the string '{}' is not a number", printable(given));
    }
    return numbers;
  });
}

enum class Rounding { up, down, nearest };

Value toPowerOfTwo(Value x, Rounding rounding, bool saturate) {
  constexpr DType kPower = DType::float8_e8m0fnu;
  const auto [least, greatest] = rangeOf(kPower);
  const Value given = abs(cast(x, DType::float64));
  const Value inRange = clamp(given, least, greatest);
  Value power = cast(cast(inRange, kPower), DType::float64);
  if (rounding == Rounding::up) power = select(power < inRange, power * 2, power);
  if (rounding == Rounding::down) power = select(power > inRange, power / 2, power);
  return cast(saturate ? power : select(equal(given, inRange), power, NAN), kPower);
}

Value converted(const OnnxNode& node, DType to) {
  const Rounding rounding{node.choice("round_mode", {"up", "down", "nearest"})};
  const bool saturate = node.flag("saturate", true);
  Value x = node.input(0);
  if (x.dtype() == DType::string) {
    if (to == DType::string) return x;
    x = fromText(x, isNarrow(to) ? DType::float64 : to);
  }
  if (to == DType::string) return toText(x);
  if (to == DType::float8_e8m0fnu) return toPowerOfTwo(x, rounding, saturate);
  if (isNarrowFloat(to) && saturate) return saturatingCast(x, to);
  return isFloat(to) && !isFloat(x.dtype()) ? realCodes(x, to) : castNode(x, to);
}

/// Opset 1 gives the type by its name in TensorProto.
Value castByName(const OnnxNode& node) {
  const int position =
      node.choice("to", {"FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING",
                         "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
  return castNode(node.input(0), node.allowedType("to", static_cast<DType>(position + 1)));
}

Value castByNumber(const OnnxNode& node) {
  return converted(node, node.dtype("to", DType::float32));
}

Value castLike(const OnnxNode& node) { return converted(node, node.input(1).dtype()); }

Value bitCast(const OnnxNode& node) {
  const Value x = node.input(0);
  const DType to = node.dtype("to", x.dtype());
  require(bitsOf(to) == bitsOf(x.dtype()), "{} has {} bits, but {} has {}", dtype_name(x.dtype()),
          bitsOf(x.dtype()), dtype_name(to), bitsOf(to));
  if (to == x.dtype()) return x;
  // Kernels rely on true being 1, so a bool is cast from its byte.
  const DType bits = to == DType::boolean ? DType::uint8 : to;
  const auto reinterpret = [bits](const Tensor& from) {
    return Tensor::copy_of({bits, from.data(), from.shape()});
  };
  return cast(mapOnHost("BitCast", x, bits, reinterpret), to);
}

constexpr Op kOps[] = {
    {"Cast", {1, 6}, castByName, "all | to: all", "to:string!"},
    {"Cast", 6, castByNumber,
     "to | to: all string@9 bf16@13 float8s@19 int4@21 uint4@21 float4_e2m1fn@23 "
     "float8_e8m0fnu@24 int2@25 uint2@25 narrow@28",
     "to:int! saturate:int@19 round_mode:string@24"},
    {"CastLike", 15, castLike,
     "to to | to: all string bf16 float8s@19 int4@21 uint4@21 float4_e2m1fn@23 "
     "float8_e8m0fnu@24 int2@25 uint2@25 narrow@28",
     "saturate:int@19 round_mode:string@24"},
    {"BitCast", 26, bitCast, "to | to: all bf16 narrow", "to:int!"},
};

}  // namespace

Value saturatingCast(Value x, DType to) {
  const auto [least, greatest] = rangeOf(to);
  return cast(clamp(asReal(x), least, greatest), to);
}

OpTable castOps() { return kOps; }

}  // namespace regrad::onnx
