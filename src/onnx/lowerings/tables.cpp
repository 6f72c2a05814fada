#include "onnx/registry.hpp"

namespace regrad::onnx {

// Each is in the file or folder of its name.
OpTable activationOps();
OpTable attentionOps();
OpTable castOps();
OpTable controlOps();
OpTable derivativeOps();
OpTable einsumOps();
OpTable elementwiseOps();
OpTable graphcoreOps();
OpTable indexingOps();
OpTable linearAttentionOps();
OpTable lossOps();
OpTable matrixOps();
OpTable normOps();
OpTable randomOps();
OpTable recurrentOps();
OpTable reductionOps();
OpTable resizingOps();
OpTable sequenceOps();
OpTable shapeOps();
OpTable slicingOps();
OpTable sourceOps();
OpTable windowOps();
std::vector<OpTable> microsoftTables();
std::vector<OpTable> quantizedTables();

std::vector<OpTable> opTables() {
  std::vector<OpTable> tables = {
      activationOps(),  attentionOps(), castOps(),      controlOps(),  derivativeOps(), einsumOps(),
      elementwiseOps(), graphcoreOps(), indexingOps(),  lossOps(),     matrixOps(),     normOps(),
      randomOps(),      recurrentOps(), reductionOps(), resizingOps(), sequenceOps(),   shapeOps(),
      slicingOps(),     sourceOps(),    windowOps()};
  tables.push_back(linearAttentionOps());
  for (const std::vector<OpTable>& folder : {microsoftTables(), quantizedTables()}) {
    tables.insert(tables.end(), folder.begin(), folder.end());
  }
  return tables;
}

}  // namespace regrad::onnx
