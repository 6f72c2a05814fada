#include "base/dtype.hpp"

#include <array>

#include "base/error.hpp"

namespace regrad {
namespace {

struct Row {
  std::string_view name;
  int bits;
};

// In the order of DType, whose numbers start at 1.
constexpr auto kRows = std::to_array<Row>({
    {"float32", 32},      {"uint8", 8},
    {"int8", 8},          {"uint16", 16},
    {"int16", 16},        {"int32", 32},
    {"int64", 64},        {"string", 8 * sizeof(std::string_view)},
    {"bool", 8},          {"float16", 16},
    {"float64", 64},      {"uint32", 32},
    {"uint64", 64},       {"complex64", 64},
    {"complex128", 128},  {"bfloat16", 16},
    {"float8_e4m3fn", 8}, {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},   {"float8_e5m2fnuz", 8},
    {"uint4", 4},         {"int4", 4},
    {"float4_e2m1fn", 4}, {"float8_e8m0fnu", 8},
    {"uint2", 2},         {"int2", 2},
    {"float6_e2m3fn", 6}, {"float6_e3m2fn", 6},
});

const Row& rowOf(DType dtype) {
  const auto code = static_cast<int64_t>(dtype);
  require(dtypeFromCode(code).has_value(), "{} is not the number of an element type", code);
  return kRows[code - 1];
}

}  // namespace

std::optional<DType> dtypeFromCode(int64_t code) {
  if (code < 1 || code > std::ssize(kRows)) return std::nullopt;
  return static_cast<DType>(code);
}

std::string_view dtype_name(DType dtype) { return rowOf(dtype).name; }
int bitsOf(DType dtype) { return rowOf(dtype).bits; }

}  // namespace regrad
