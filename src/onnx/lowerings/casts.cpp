#include "onnx/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

/// Opset 1 gives the type by its name in TensorProto.
Value castByName(const OnnxNode& node) {
  const int position =
      node.choice("to", {"FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING",
                         "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
  return castNode(node.input(0), node.allowedType("to", static_cast<DType>(position + 1)));
}

/// `saturate` and `round_mode` concern only the 8-bit floats.
Value castByNumber(const OnnxNode& node) {
  node.choice("round_mode", {"up", "down", "nearest"});
  return castNode(node.input(0), node.dtype("to", DType::float32));
}

Value castLike(const OnnxNode& node) {
  node.choice("round_mode", {"up", "down", "nearest"});
  return castNode(node.input(0), node.input(1).dtype());
}

constexpr Op kOps[] = {
    {"Cast", {1, 6}, castByName, "all | to: all", "to:string!"},
    {"Cast", 6, castByNumber,
     "T | T: all bf16@13 | to: all string@9 bf16@13 float8s@19 int4@21 uint4@21 float4_e2m1fn@23 "
     "float8_e8m0fnu@24 int2@25 uint2@25",
     "to:int! saturate:int@19 round_mode:string@24"},
    {"CastLike", 15, castLike, "T U | T: all bf16 | U: all bf16",
     "saturate:int@19 round_mode:string@24"},
};

}  // namespace

OpTable castOps() { return kOps; }

}  // namespace regrad::onnx
