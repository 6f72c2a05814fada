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

namespace regrad::onnx {
class File;
}

#pragma GCC visibility push(default)
namespace regrad {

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

namespace detail {
/// "[N, 3, ?]".
std::string shape_text(const TensorInfo& info);
}  // namespace detail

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
  /// The other initializers, each with the reason that training would leave it alone.
  std::map<std::string, std::string> non_weights() const;
  /// The version of each operator set, by domain; "" is ONNX's own.
  std::map<std::string, std::int64_t> opsets() const;
  /// How many nodes there are of each op.
  std::map<std::string, std::int64_t> op_counts() const;
  /// The ops of this model that a session would refuse.
  std::vector<std::string> unsupported_ops() const;
  /// Those that concern any use of the model.
  std::vector<std::string> warnings() const;
  /// Those that concern only training it, which a TrainingSession gives by itself.
  std::vector<std::string> training_warnings() const;
  /// The file's `metadata_props`.
  std::map<std::string, std::string> metadata() const;

  /// The model with a fresh last layer of `classes` results under `output`, by default the one that
  /// it predicts. It keeps how its inputs are read, and forgets its classes, its target and its
  /// loss.
  Model with_head(std::int64_t classes, const std::optional<std::string>& output = {},
                  std::uint64_t seed = 0) const;
  /// The model in which `b` is weight `a`, transposed if need be, so that the two train as one.
  Model tie(const std::string& a, const std::string& b) const;
  /// The model in which each node that uses the weight has a copy of its own.
  Model untie(const std::string& name) const;
  /// The model with these weights as PyTorch's layers start them. Each entry is a name or a glob,
  /// of a weight or of a node that uses it.
  Model reinitialized(const std::vector<std::string>& globs, std::uint64_t seed = 0) const;
  /// The model with the weights of its MatMul and Gemm layers in 4 or 8 bits, as MatMulNBits, with
  /// a scale and a zero point for each `block` inputs. An `accuracy_level` of 4 lets a runtime
  /// round their inputs to 8 bits too, which is faster.
  Model quantized(std::int64_t bits = 4, std::int64_t block = 32,
                  std::int64_t accuracy_level = 0) const;
  /// The model with all its real numbers in float64, float32, float16 or bfloat16. Tensors keep
  /// their names. An op that ONNX does not define for the type keeps its own, between Casts.
  Model astype(DType dtype) const;
  /// The model with these entries added to its metadata, or replaced. An empty value removes one.
  Model with_metadata(const std::map<std::string, std::string>& entries) const;
  /// The model whose outputs are these tensors. What they do not need is dropped, inputs too.
  Model with_outputs(const std::vector<std::string>& tensors) const;

  /// The names under which `Builder::call` has made other models part of this one.
  std::vector<std::string> parts() const;
  /// That model as it came, with the weights that it has in this one. "a/b" is a part of a part.
  Model part(const std::string& name) const;

  /// Writes standard ONNX, with the weights in a file beside it when they pass 2 GB.
  /// Derivatives are spelled out in standard ops, of `opset` where that is given.
  /// A folder gets the files that the model came as, beside their tokenizer and settings. A path is
  /// one if it exists as one or ends in a slash, or has no ending and the model came from a folder.
  void save(const std::filesystem::path& path, std::optional<std::int64_t> opset = {}) const;
  std::vector<std::byte> to_bytes() const;

 private:
  friend struct ModelAccess;
  explicit Model(std::shared_ptr<const onnx::File> file) : file_(std::move(file)) {}
  std::shared_ptr<const onnx::File> file_;
};

/// A file, or a folder as ONNX Runtime GenAI, Optimum or Transformers.js lay it out. An encoder and
/// its decoder there become one model, with the parts "encoder" and "decoder".
Model load(const std::filesystem::path& path);
/// Copies the bytes.
Model load(std::span<const std::byte> bytes);

}  // namespace regrad
#pragma GCC visibility pop
