#include "session/containers.hpp"

#include "base/dtype.hpp"
#include "ops/containers.hpp"
#include "session/signature.hpp"

namespace regrad::session {
namespace {

void addLeaves(Feed& leaves, const std::string& name, const TensorView& value) {
  if (value.kind() == TensorView::Kind::tensor) leaves[name] = value;
  for (size_t i = 0; i < value.items().size(); ++i) {
    addLeaves(leaves, itemName(name, i), value.items()[i]);
  }
}

Tensor mapsOfRows(const Tensor& keys, const Tensor& rows) {
  std::vector<Tensor> maps;
  const auto owner = std::make_shared<const Tensor>(rows);
  for (int64_t i = 0; i < rows.shape()[0]; ++i) {
    const auto* row =
        static_cast<const std::byte*>(rows.data()) + bytesOf(rows.dtype(), i * keys.size());
    maps.push_back(Tensor::map(keys, Tensor({rows.dtype(), row, keys.shape()}, owner)));
  }
  return Tensor::sequence(std::move(maps));
}

}  // namespace

std::string itemName(const std::string& container, size_t item) {
  return fmt::format("item:{}:{}", item, container);
}

Feed leavesOf(const Feed& feed) {
  Feed leaves;
  for (const auto& [name, value] : feed) {
    if (value.kind() != TensorView::Kind::tensor) addLeaves(leaves, nameInGraph(name), value);
  }
  return leaves;
}

Tensor assemble(Value value, std::span<const Tensor>& leaves) {
  if (!ops::isContainer(value)) return std::exchange(leaves, leaves.subspan(1)).front();
  std::vector<Tensor> parts;
  for (const Value part : value.node().inputs()) parts.push_back(assemble(part, leaves));
  if (value.is(ops::kMap)) return Tensor::map(parts[0], parts[1]);
  if (value.is(ops::kMapRows)) return mapsOfRows(parts[0], parts[1]);
  return value.is(ops::kNone) ? Tensor::none() : Tensor::sequence(std::move(parts));
}

}  // namespace regrad::session
