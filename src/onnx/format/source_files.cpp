#include "onnx/format/source_files.hpp"

#include <algorithm>

#include "onnx/format/fields.hpp"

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
  mappedFilesOf(model).guard([&] {
    editAll(model, Kind::node, [&](const Message& node) {
      const Mark* mark = std::get_deleter<Mark>(node.bytes(NodeField::op).owner);
      if (mark != nullptr && std::ranges::count(all, mark->files) == 0) all.push_back(mark->files);
      return false;
    });
  });
  return all;
}

MappedFiles mappedFilesOf(const Message& model) {
  MappedFiles files;
  model.write([&](std::span<const std::byte> bytes) { files.add(bytes); });
  return files;
}

}  // namespace regrad::onnx
