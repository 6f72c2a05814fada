#pragma once

#include <set>

#include "onnx/format/file.hpp"

// Derivatives as a model records them: see lowerings/derivatives.cpp.

namespace regrad::onnx {

/// A node of kDerivativeDomain. Its inputs are `wrt`, `of` and `vectors`.
NodeProto requestNode(std::string op, const Names& wrt, const Names& of, const Names& vectors,
                      Names results);

/// The model with `request`, and with more inputs and outputs.
std::shared_ptr<const File> withRequest(const File& file, const NodeProto& request,
                                        const std::vector<TensorInfo>& inputs,
                                        const std::vector<TensorInfo>& outputs);

bool hasRequests(const File& file);

/// The tensors that serve only as the vector of a product, each with the tensor whose shape it has.
std::map<std::string, std::string> vectorsOf(const File& file);

/// The tensors that `names` are computed from, and themselves.
std::set<std::string> ancestors(const File& file, Names names);

}  // namespace regrad::onnx
