#include "onnx/registry.hpp"

namespace regrad::onnx {

std::vector<OpTable> quantizedTables() { return {}; }

}  // namespace regrad::onnx
