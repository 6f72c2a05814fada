#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "regrad/tensor.hpp"

namespace regrad {

namespace onnx {
class File;
}

/// The size of an axis: unknown, fixed, or known by a name.
using Axis = std::variant<std::monostate, std::int64_t, std::string>;

struct TensorInfo {
  std::string name;
  DType dtype = DType::float32;
  std::vector<Axis> shape;
  /// False where the file does not say how many axes there are; `shape` is then empty.
  bool has_rank = true;
  /// For a sequence, the type and shape are those of its members; for a map, of its values.
  TensorView::Kind kind = TensorView::Kind::tensor;
  /// Whether it may hold nothing, and so be left out of a feed.
  bool optional = false;
};

/// An ONNX model. It never changes, and copies of it are cheap.
class Model {
 public:
  /// The inputs that a feed must give: those without an initializer.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// Copies of the initializers that training would update.
  Tensors weights() const;
  /// The names, types and shapes of `weights()`, in the file's order, with nothing copied.
  std::vector<TensorInfo> weight_info() const;
  /// The version of each operator set, by domain; "" is ONNX's own.
  std::map<std::string, std::int64_t> opsets() const;
  /// How many nodes there are of each op.
  std::map<std::string, std::int64_t> op_counts() const;
  /// The ops of this model that a session would refuse.
  std::vector<std::string> unsupported_ops() const;
  std::vector<std::string> warnings() const;

  /// Writes standard ONNX, with the weights in a file beside it when they pass 2 GB.
  /// Derivatives are spelled out in standard ops, of `opset` where that is given.
  void save(const std::filesystem::path& path, std::optional<std::int64_t> opset = {}) const;
  std::vector<std::byte> to_bytes() const;

 private:
  friend struct ModelAccess;
  explicit Model(std::shared_ptr<const onnx::File> file) : file_(std::move(file)) {}
  std::shared_ptr<const onnx::File> file_;
};

Model load(const std::filesystem::path& path);
/// Copies the bytes.
Model load(std::span<const std::byte> bytes);

}  // namespace regrad
