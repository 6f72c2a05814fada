#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "onnx/format/file.hpp"

namespace regrad::onnx {

/// Hashes what models compute: each node with its opset, attributes, subgraphs and the names of its
/// tensors, and each byte of their tensors. How a file spells that does not count: the order and
/// names of nodes, declared shapes, metadata, and the field or file in which a tensor lies.
/// Checkpoints hold these hashes, so their definition cannot change.
class ModelDigests {
 public:
  /// Of the main graph's initializers in `variables`, only type and shape count.
  explicit ModelDigests(std::set<std::string> variables) : variables_(std::move(variables)) {}

  /// Reads no initializer that it shares with an earlier file, which must still be alive.
  uint64_t of(const File& file);

 private:
  uint64_t ofRawData(const Bytes& raw);

  std::set<std::string> variables_;
  std::map<std::pair<const void*, size_t>, uint64_t> known_;
};

}  // namespace regrad::onnx
