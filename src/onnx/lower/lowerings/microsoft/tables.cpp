#include "onnx/lower/registry.hpp"

namespace regrad::onnx {

OpTable microsoftAttentionOps();
OpTable microsoftBlockOps();
OpTable microsoftExpertOps();
OpTable microsoftFusedOps();
OpTable microsoftGroupedAttentionOps();
OpTable microsoftNumericsOps();
OpTable microsoftQuantizedOps();
OpTable microsoftRotaryOps();
OpTable microsoftStatefulOps();
OpTable microsoftVariantOps();

std::vector<OpTable> microsoftTables() {
  return {microsoftAttentionOps(),        microsoftBlockOps(),
          microsoftExpertOps(),           microsoftFusedOps(),
          microsoftGroupedAttentionOps(), microsoftNumericsOps(),
          microsoftQuantizedOps(),        microsoftRotaryOps(),
          microsoftStatefulOps(),         microsoftVariantOps()};
}

}  // namespace regrad::onnx
