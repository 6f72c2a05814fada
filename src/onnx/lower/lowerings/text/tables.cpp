#include "onnx/lower/registry.hpp"

namespace regrad::onnx {

OpTable ngramOps();
OpTable regexOps();
OpTable stringOps();

std::vector<OpTable> textTables() { return {ngramOps(), regexOps(), stringOps()}; }

}  // namespace regrad::onnx
