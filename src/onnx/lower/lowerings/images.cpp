#include "base/image.hpp"
#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

/// Bytes of no known format give an empty image, as ONNX asks.
Value imageDecoder(const OnnxNode& node) {
  enum class Format { rgb, bgr, grey };
  requireRank("the input", node.input(0), 1, 1);
  const Format format{node.choice("pixel_format", {"RGB", "BGR", "Grayscale"})};
  const int64_t channels = format == Format::grey ? 1 : 3;
  const auto decode = [channels](const std::vector<Tensor>& operands) {
    const auto bytes = std::as_bytes(operands[0].values<uint8_t>());
    return std::vector{isImage(bytes) ? opaqueBytes(decodeImage(bytes), channels)
                                      : Tensor(DType::uint8, {0, 0, channels})};
  };
  const Value image = hostCall("ImageDecoder", {node.input(0)},
                               {{DType::uint8, {std::nullopt, std::nullopt, channels}}}, decode)[0];
  return format == Format::bgr ? reverse(image, 2) : image;
}

constexpr Op kOps[] = {
    {"ImageDecoder", 20, imageDecoder, "uint8", "pixel_format:string"},
};

}  // namespace

OpTable imageOps() { return kOps; }

}  // namespace regrad::onnx
