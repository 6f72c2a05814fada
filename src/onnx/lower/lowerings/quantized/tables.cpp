#include "onnx/lower/registry.hpp"

namespace regrad::onnx {

OpTable linearQuantizationOps();
OpTable packingOps();
OpTable quantizedProductOps();

std::vector<OpTable> quantizedTables() {
  return {linearQuantizationOps(), packingOps(), quantizedProductOps()};
}

}  // namespace regrad::onnx
