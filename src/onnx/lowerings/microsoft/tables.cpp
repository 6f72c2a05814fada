#include "onnx/registry.hpp"

namespace regrad::onnx {

std::vector<OpTable> microsoftTables() { return {}; }

}  // namespace regrad::onnx
