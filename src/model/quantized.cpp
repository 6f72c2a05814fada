#include "onnx/edit/parameters.hpp"
#include "onnx/edit/quantize.hpp"
#include "onnx/format/source_files.hpp"
#include "regrad/model.hpp"

namespace regrad {

Model Model::quantized(std::int64_t bits, std::int64_t block, std::int64_t accuracy_level) const {
  // That brings the weights of subgraphs into the main graph.
  const auto restored = onnx::withSourceParameters(*file_, false);
  const onnx::File& file = restored ? *restored : *file_;
  return Model(onnx::mappedFilesOf(file.message()).guard([&] {
    return onnx::quantized(file, bits, block, accuracy_level);
  }));
}

}  // namespace regrad
