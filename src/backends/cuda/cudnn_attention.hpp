#pragma once

#include "backends/cuda/cudnn_graph.hpp"

namespace regrad::backends::cuda {

/// All that decides cuDNN's kernel for a node of ops/tiled_attention.hpp.
struct AttentionForm {
  /// With dense operands.
  explicit AttentionForm(const Node& node);

  bool isGradient, isCausal, hasDropout;
  float scale, factor;
  std::vector<Array> heads;  ///< q, k and v, wherever they are
  std::optional<Array> mask;
  Ints y, scores, rows;  ///< the sizes of the result, of the weights, and of a number for each row
};

/// Null where cuDNN has no kernel. The graph's tensors are q, k, v, y, the logarithms, and for the
/// gradient dy, dq, dk and dv; and then the mask and the kept weights of dropout, if there are any.
std::shared_ptr<const CudnnGraph> attentionGraph(Context& context, const AttentionForm& form);

}  // namespace regrad::backends::cuda
