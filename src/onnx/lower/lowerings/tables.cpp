#include "onnx/lower/registry.hpp"

namespace regrad::onnx {

// Each is in the file or folder of its name.
OpTable activationOps();
OpTable attentionOps();
OpTable castOps();
OpTable controlOps();
OpTable derivativeOps();
OpTable determinantOps();
OpTable einsumOps();
OpTable elementwiseOps();
OpTable experimentalOps();
OpTable graphcoreOps();
OpTable imageOps();
OpTable indexingOps();
OpTable linearAttentionOps();
OpTable lossOps();
OpTable matrixOps();
OpTable multinomialOps();
OpTable normOps();
OpTable optimizerOps();
OpTable patchOps();
OpTable randomOps();
OpTable recurrentOps();
OpTable reductionOps();
OpTable regionOps();
OpTable resizingOps();
OpTable samplingOps();
OpTable scanOps();
OpTable selectionOps();
OpTable sequenceOps();
OpTable shapeOps();
OpTable signalOps();
OpTable slicingOps();
OpTable sourceOps();
OpTable windowOps();
std::vector<OpTable> machineLearningTables();
std::vector<OpTable> microsoftTables();
std::vector<OpTable> quantizedTables();
std::vector<OpTable> textTables();

std::vector<OpTable> opTables() {
  std::vector<OpTable> tables = {activationOps(),      attentionOps(),   castOps(),
                                 controlOps(),         derivativeOps(),  determinantOps(),
                                 einsumOps(),          elementwiseOps(), experimentalOps(),
                                 graphcoreOps(),       imageOps(),       indexingOps(),
                                 linearAttentionOps(), lossOps(),        matrixOps(),
                                 multinomialOps(),     normOps(),        optimizerOps(),
                                 patchOps(),           randomOps(),      recurrentOps(),
                                 reductionOps(),       regionOps(),      resizingOps(),
                                 samplingOps(),        scanOps(),        selectionOps(),
                                 sequenceOps(),        shapeOps(),       signalOps(),
                                 slicingOps(),         sourceOps(),      windowOps()};
  for (const std::vector<OpTable>& folder :
       {machineLearningTables(), microsoftTables(), quantizedTables(), textTables()}) {
    tables.insert(tables.end(), folder.begin(), folder.end());
  }
  return tables;
}

}  // namespace regrad::onnx
