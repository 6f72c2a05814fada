#include "onnx/edit/heads.hpp"

#include <algorithm>
#include <unordered_map>

#include "onnx/edit/products.hpp"
#include "onnx/edit/uses.hpp"

namespace regrad::onnx {

std::set<std::string> headWeights(const File& file) {
  using Layers = std::set<const TensorProto*>;
  // For each tensor, the layers whose results reach it through no other layer.
  std::unordered_map<std::string_view, Layers> latest;
  Layers inner;
  std::set<std::string> heads;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (isOneOf(node, {"Shape", "Size"})) return;
    Layers layers;
    for (const std::string& input : node.inputs) {
      if (!input.empty()) layers.merge(Layers(latest[input]));
    }
    if (const std::optional<Product> product = productEndedBy(file, node)) {
      const Adapter& layer = product->adapter;
      inner.merge(layers);
      layers = {file.findInitializer(layer.weight)};
      if (layer.inputs != layer.outputs) heads.insert(layer.weight);
    }
    for (const std::string& output : node.outputs) latest[output] = layers;
  });
  for (const auto& [tensor, layers] : latest) {
    if (std::ranges::none_of(layers, [&](auto* layer) { return inner.contains(layer); })) continue;
    for (const TensorProto* layer : layers) heads.erase(layer->name());
  }
  return heads;
}

}  // namespace regrad::onnx
