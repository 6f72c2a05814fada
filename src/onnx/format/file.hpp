#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/format/message.hpp"
#include "onnx/format/proto.hpp"
#include "regrad/model.hpp"

namespace regrad::onnx {

/// An ONNX model, held twice over the same bytes: as messages, which are written back as they
/// came, and as the graph that they mean. It never changes.
class File {
 public:
  /// Errors name the file and the cause.
  static std::shared_ptr<const File> read(const std::filesystem::path& path,
                                          bool isOfFolder = false);
  /// Copies the bytes.
  static std::shared_ptr<const File> parse(std::span<const std::byte> bytes);

  /// From a ModelProto whose external data is attached.
  explicit File(Message model);
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  /// As `graph` has it, with sparse tensors dense, and the weights that nodes held as initializers.
  /// Edits start from this, but `save` writes what came.
  const Message& message() const { return message_; }
  const Opsets& opsets() const { return opsets_; }
  /// With functions inlined, and each node after those whose results it reads.
  const GraphProto& graph() const { return graph_; }

  /// The inputs that have no initializer.
  std::vector<TensorInfo> inputs() const;
  /// The inputs that have one.
  std::vector<std::string> overridableInputs() const;
  std::vector<TensorInfo> outputs() const;
  std::vector<TensorInfo> initializerInfo() const;
  /// Shares the file's memory where that is aligned, so it must not be written to.
  Tensor initializer(std::string_view name) const;
  /// The inputs, initializers and results of nodes.
  std::vector<std::string> tensorNames() const;
  std::vector<std::string> warnings() const;

  /// Each gives null where the main graph has none.
  const TensorProto* findInitializer(std::string_view name) const;
  const NodeProto* producer(std::string_view tensor) const;

  /// The tensor that this one is an Identity of, through any number of them; or else itself.
  std::string_view original(std::string_view tensor) const;

  /// Puts the tensors in `path`.data where protobuf's limit of 2 GB calls for that.
  void save(const std::filesystem::path& path) const;
  std::vector<std::byte> toBytes() const;

 private:
  Message as_it_came_;
  Message message_;
  Opsets opsets_;
  GraphProto graph_;
  std::unordered_map<std::string_view, const TensorProto*> initializers_;
  std::unordered_map<std::string_view, const NodeProto*> producers_;
  std::unordered_map<std::string_view, std::string_view> originals_;
};

/// The newest version of ONNX's own operator set that we know.
constexpr int64_t kNewestOpset = 29;

}  // namespace regrad::onnx
