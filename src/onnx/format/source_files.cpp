#include "onnx/format/source_files.hpp"

#include <algorithm>

#include "onnx/format/fields.hpp"
#include "onnx/format/parts.hpp"

namespace regrad::onnx {
namespace {

/// As a deleter, it is what an owner of unknown type can be asked for.
struct Mark {
  void operator()(const void* /*bytes*/) const {}
  std::shared_ptr<const void> owner;
  std::shared_ptr<const SourceFiles> files;
};

}  // namespace

Bytes readFrom(const Bytes& bytes, std::shared_ptr<const SourceFiles> files) {
  return {bytes.span, {bytes.span.data(), Mark{bytes.owner, std::move(files)}}};
}

std::vector<std::shared_ptr<const SourceFiles>> sourceFilesOf(const Message& model) {
  std::vector<std::shared_ptr<const SourceFiles>> all;
  const auto note = [&](const Message& node) {
    const Mark* mark = std::get_deleter<Mark>(node.bytes(NodeField::op).owner);
    if (mark != nullptr && std::ranges::count(all, mark->files) == 0) all.push_back(mark->files);
    return false;
  };
  mappedFilesOf(model).guard([&] {
    std::vector<Message> models = {model};
    for (size_t i = 0; i < models.size(); ++i) {
      editAll(models[i], Kind::node, note);
      for (Part& part : partsOf(models[i])) models.push_back(std::move(part.outline));
    }
  });
  return all;
}

MappedFiles mappedFilesOf(const Message& model) {
  MappedFiles files;
  model.write([&](std::span<const std::byte> bytes) { files.add(bytes); });
  return files;
}

}  // namespace regrad::onnx
