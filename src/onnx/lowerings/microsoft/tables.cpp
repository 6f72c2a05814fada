#include "onnx/registry.hpp"

namespace regrad::onnx {

OpTable microsoftAttentionOps();
OpTable microsoftBlockOps();
OpTable microsoftFusedOps();
OpTable microsoftQuantizedOps();

std::vector<OpTable> microsoftTables() {
  return {microsoftAttentionOps(), microsoftBlockOps(), microsoftFusedOps(),
          microsoftQuantizedOps()};
}

}  // namespace regrad::onnx
