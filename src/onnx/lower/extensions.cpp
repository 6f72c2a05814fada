#include "onnx/lower/extensions.hpp"

#include <array>
#include <mutex>

namespace regrad::onnx {
namespace {

Values lowerAdded(const OnnxNode& node) {
  const Extension extension = extensionOf(node.proto().qualifiedOp());
  require(static_cast<bool>(extension.lower), "its op is no longer registered");
  return extension.lower(node);
}

/// A row of the table of ops, which owns its texts.
struct AddedRow {
  AddedRow(std::string opName, std::string attributeList)
      : name(std::move(opName)),
        attributes(std::move(attributeList)),
        op{name, 0, lowerAdded, "tensors* -> * | tensors: all string bf16 narrow", attributes},
        registration{op, {op.operands, op.attributes}, "Lower" + name} {}
  AddedRow(const AddedRow&) = delete;
  AddedRow& operator=(const AddedRow&) = delete;

  std::string name;
  std::string attributes;
  Op op;
  Registration registration;
};

struct Extensions {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const Extension>> byOp;
  std::map<std::pair<std::string, std::string>, AddedRow> rows;
};

Extensions& extensions() {
  static Extensions all;
  return all;
}

/// Functions are copied and destroyed outside the lock, since they may take locks of their own.
std::shared_ptr<const Extension> swapIn(const std::string& op,
                                        std::shared_ptr<const Extension> extension) {
  const std::scoped_lock lock(extensions().mutex);
  return std::exchange(extensions().byOp[op], std::move(extension));
}

}  // namespace

Extension extensionOf(const std::string& op) {
  std::unique_lock lock(extensions().mutex);
  const auto found = extensions().byOp.find(op);
  const auto extension = found == extensions().byOp.end() ? nullptr : found->second;
  lock.unlock();
  return extension ? *extension : Extension();
}

void extend(const std::string& op, const Extension& more) {
  Extension extension = extensionOf(op);
  if (more.lower) extension.lower = more.lower;
  if (more.withGradient) extension.withGradient = more.withGradient;
  swapIn(op, std::make_shared<const Extension>(std::move(extension)));
}

bool removeExtension(const std::string& op) { return swapIn(op, nullptr) != nullptr; }

const Registration* findAddedOp(const NodeProto& node) {
  // In the order of AttributeType.
  constexpr std::array kKinds = {"float", "int",    "string", "tensor",
                                 "graph", "floats", "ints",   "strings"};
  const std::string op = node.qualifiedOp();
  if (!extensionOf(op).lower) return nullptr;
  std::string attributes;
  for (const AttributeProto& attribute : node.attributes) {
    const size_t kind = static_cast<size_t>(attribute.type) - 1;
    if (kind < kKinds.size()) attributes += fmt::format("{}:{} ", attribute.name, kKinds[kind]);
  }
  const std::scoped_lock lock(extensions().mutex);
  return &extensions()
              .rows.try_emplace({op, attributes}, op, attributes)
              .first->second.registration;
}

}  // namespace regrad::onnx
