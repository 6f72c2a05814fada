#include "onnx/lower/registry.hpp"

namespace regrad::onnx {

OpTable encoderOps();
OpTable featureOps();
OpTable linearModelOps();
OpTable supportVectorOps();
OpTable treeOps();

std::vector<OpTable> machineLearningTables() {
  return {encoderOps(), featureOps(), linearModelOps(), supportVectorOps(), treeOps()};
}

}  // namespace regrad::onnx
