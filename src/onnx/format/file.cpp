#include "onnx/format/file.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/paths.hpp"
#include "onnx/format/external_data.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/foreign_formats.hpp"
#include "onnx/format/functions.hpp"
#include "onnx/format/irregular.hpp"
#include "onnx/format/lifting.hpp"
#include "onnx/format/order.hpp"
#include "onnx/format/sparse.hpp"

namespace regrad::onnx {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<const File> load(const Bytes& bytes, const std::string& source,
                                 SourceFiles* files) {
  return MappedFiles(bytes.span).guard([&] {
    try {
      // attachExternalData walks every message, so it also bounds the depth for what follows.
      return std::make_shared<const File>(attachExternalData(Message(bytes), files));
    } catch (const Error& error) {
      if (const auto format = foreignFormat(bytes))
        fail("cannot load {}: it is {}", source, *format);
      fail("cannot load {}: {}", source, error.what());
    }
  });
}

GraphProto meaningOf(const Message& model, const Opsets& opsets) {
  std::vector<FunctionProto> functions;
  for (const Message& function : model.children(ModelField::functions)) {
    functions.push_back(readFunction(function, opsets));
  }
  GraphProto graph = readGraph(model.child(ModelField::graph), opsets);
  inlineFunctions(graph, functions);
  orderNodes(graph);
  return graph;
}

}  // namespace

// A save between the reading of the model and of its external data would pair one model's graph
// with another's weights. It replaces the model first, so that shows.
std::shared_ptr<const File> File::read(const fs::path& path, bool isOfFolder) {
  constexpr int kMostAttempts = 8;
  std::error_code ignored;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const auto files =
        std::make_shared<SourceFiles>(SourceFiles{absolutePath(path), {}, isOfFolder});
    const uint64_t version = versionOf(path);
    const auto isOnePair = [&] {
      return files->externalData.empty() || fs::is_other(path, ignored) ||
             versionOf(path) == version;
    };
    try {
      auto file = load(readFrom(readFile(path), files), "'" + path.string() + "'", files.get());
      if (isOnePair()) return file;
    } catch (const Error&) {
      if (isOnePair()) throw;
    }
  }
  fail("cannot load '{}': another program keeps replacing it", path.string());
}

std::shared_ptr<const File> File::parse(std::span<const std::byte> bytes) {
  const std::shared_ptr<std::byte> copy = allocate(bytes.size());
  if (!bytes.empty()) std::memcpy(copy.get(), bytes.data(), bytes.size());
  return load({{copy.get(), bytes.size()}, copy}, "the model's bytes", nullptr);
}

File::File(Message model)
    : as_it_came_(model),
      message_(std::move(model)),
      opsets_(readOpsets(message_.children(ModelField::opsetImport))) {
  require(message_.has(ModelField::graph), "it has no graph, so it is cut short or is not ONNX");
  if (opsets_.empty()) {
    // Imports came with version 3 of the format. They follow the graph, so a cut loses them first.
    const int64_t version = message_.integer(ModelField::irVersion);
    require(version == 1 || version == 2, "it imports no operator set, so it may be cut short");
    opsets_[""] = 1;
  }
  graph_ = meaningOf(message_, opsets_);
  if (hasSparseTensors(graph_)) {
    message_ = densified(message_);
    graph_ = meaningOf(message_, opsets_);
  }
  if (std::optional<Message> regular = regularized(message_, graph_)) {
    message_ = std::move(*regular);
    opsets_.merge(readOpsets(message_.children(ModelField::opsetImport)));
    graph_ = meaningOf(message_, opsets_);
  }
  if (std::optional<Message> lifted = withLiftedWeights(message_, graph_)) {
    message_ = std::move(*lifted);
    graph_ = meaningOf(message_, opsets_);
  }

  mappedFilesOf(as_it_came_).requireUnchanged();

  for (const TensorProto& tensor : graph_.initializers) initializers_[tensor.name()] = &tensor;
  for (const NodeProto& node : graph_.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty()) producers_[output] = &node;
    }
    if (node.is("Identity") && node.inputs.size() == 1 && node.outputs.size() == 1) {
      originals_.emplace(node.outputs[0], original(node.inputs[0]));
    }
  }
}

std::vector<TensorInfo> File::inputs() const {
  std::vector<TensorInfo> inputs;
  for (const TensorInfo& input : graph_.inputs) {
    if (!findInitializer(input.name)) inputs.push_back(input);
  }
  return inputs;
}

std::vector<std::string> File::overridableInputs() const {
  Names names;
  for (const ValueInfo& input : graph_.inputs) {
    if (findInitializer(input.name)) names.push_back(input.name);
  }
  return names;
}

std::vector<TensorInfo> File::outputs() const {
  return {graph_.outputs.begin(), graph_.outputs.end()};
}

std::vector<TensorInfo> File::initializerInfo() const {
  std::vector<TensorInfo> infos;
  for (const TensorProto& tensor : graph_.initializers) {
    if (const std::optional<DType> dtype = tensor.dtype()) {
      infos.push_back({tensor.name(), *dtype, {tensor.shape().begin(), tensor.shape().end()}});
    }
  }
  return infos;
}

Tensor File::initializer(std::string_view name) const {
  if (const TensorProto* tensor = findInitializer(name)) return tensor->decode();
  Names names;
  for (const TensorProto& tensor : graph_.initializers) names.push_back(tensor.name());
  fail("the model has no initializer '{}'{}", name, didYouMean(name, names));
}

std::vector<std::string> File::tensorNames() const {
  Names names;
  for (const TensorInfo& input : inputs()) names.push_back(input.name);
  for (const TensorProto& tensor : graph_.initializers) names.push_back(tensor.name());
  for (const NodeProto& node : graph_.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty()) names.push_back(output);
    }
  }
  return names;
}

std::vector<std::string> File::warnings() const {
  const auto standard = opsets_.find("");
  if (standard == opsets_.end() || standard->second <= kNewestOpset) return {};
  return {fmt::format(
      "the model uses opset {0}, and the newest that Regrad knows is {1}; its ops run as in {1}",
      standard->second, kNewestOpset)};
}

const TensorProto* File::findInitializer(std::string_view name) const {
  const auto found = initializers_.find(name);
  return found == initializers_.end() ? nullptr : found->second;
}

const NodeProto* File::producer(std::string_view tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? nullptr : found->second;
}

std::string_view File::original(std::string_view tensor) const {
  const auto found = originals_.find(tensor);
  return found == originals_.end() ? tensor : found->second;
}

void File::save(const fs::path& path) const {
  (as_it_came_.size() <= kProtobufLimit ? saveWhole : saveWithExternalData)(as_it_came_, path);
}

std::vector<std::byte> File::toBytes() const {
  std::vector<std::byte> bytes;
  bytes.reserve(as_it_came_.size());
  mappedFilesOf(as_it_came_).guard([&] {
    as_it_came_.write([&](std::span<const std::byte> part) {
      bytes.insert(bytes.end(), part.begin(), part.end());
    });
  });
  return bytes;
}

}  // namespace regrad::onnx
