#pragma once

#include "onnx/format/file.hpp"

// Where the branches of an If differ in rank, as in PyTorch's squeeze of a dynamic axis, no one
// graph of primitives says both. The model is then written once for each branch, under one If.

namespace regrad::onnx {

using SharedFile = std::shared_ptr<const File>;

/// The part of the model that computes the condition of `fork`, an If of its main graph.
SharedFile conditionOf(const File& file, const NodeProto& fork);

/// The model with the nodes of one branch in the place of `fork`.
SharedFile withBranch(const File& file, const NodeProto& fork, std::string_view branch);

/// A model as one branch leaves it, or else why it is invalid with that branch.
struct Variant {
  SharedFile file;
  std::string fault;
};

/// `file` as an If on the output of `condition`. The parts are of one opset, and at least one of
/// the variants is valid. A feed that takes an invalid one fails at a node that is named for the
/// fault.
SharedFile joinVariants(const File& file, const File& condition, const Variant& then,
                        const Variant& otherwise);

}  // namespace regrad::onnx
