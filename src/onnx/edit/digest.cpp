#include "onnx/edit/digest.hpp"

#include "base/digest.hpp"
#include "base/dtype.hpp"
#include "base/narrow.hpp"
#include "onnx/format/fields.hpp"

// Where order means nothing, hashes are added.

namespace regrad::onnx {
namespace {

Digest& addTexts(Digest& digest, const Names& texts) {
  digest.number(texts.size());
  for (const std::string& text : texts) digest.text(text);
  return digest;
}

Digest headingOf(const TensorProto& tensor) {
  return Digest()
      .number(tensor.dtype() ? static_cast<uint64_t>(*tensor.dtype()) : 0)
      .numbers(tensor.shape());
}

/// Of the elements as raw_data would hold them.
uint64_t elementsOf(const TensorProto& tensor) {
  if (!tensor.dtype() || !(tensor.dtype() == DType::string || isStorable(*tensor.dtype()))) {
    return 0;  // no node can read it
  }
  Tensor values = tensor.decode();
  if (values.dtype() == DType::string) return Digest().tensor(values).value();
  if (bitsOf(values.dtype()) < 8) values = packed(values);
  return Digest().bytes({static_cast<const std::byte*>(values.data()), values.nbytes()}).value();
}

uint64_t subgraphOf(const GraphProto& graph);

uint64_t hashOfAttribute(const AttributeProto& attribute) {
  Digest digest;
  digest.text(attribute.name).numbers(attribute.reals).numbers(attribute.integers);
  addTexts(digest, attribute.strings);
  if (const TensorProto* tensor = attribute.tensor.get()) {
    digest.number(headingOf(*tensor).number(elementsOf(*tensor)).value());
  }
  for (const GraphProto& graph : attribute.graphs) digest.number(subgraphOf(graph));
  return digest.value();
}

uint64_t nodesOf(const GraphProto& graph) {
  uint64_t sum = 0;
  for (const NodeProto& node : graph.nodes) {
    uint64_t attributes = 0;
    for (const AttributeProto& attribute : node.attributes)
      attributes += hashOfAttribute(attribute);
    Digest digest;
    digest.text(node.domain).text(node.op).number(node.opset).number(attributes);
    sum += addTexts(addTexts(digest, node.inputs), node.outputs).value();
  }
  return sum;
}

Digest wiringOf(const GraphProto& graph) {
  Digest digest;
  digest.number(nodesOf(graph)).number(graph.outputs.size());
  for (const ValueInfo& output : graph.outputs) digest.text(output.name);
  return digest;
}

uint64_t subgraphOf(const GraphProto& graph) {
  Digest digest = wiringOf(graph);
  for (const ValueInfo& input : graph.inputs) digest.text(input.name);
  uint64_t sum = 0;
  for (const TensorProto& tensor : graph.initializers) {
    sum += headingOf(tensor).text(tensor.name()).number(elementsOf(tensor)).value();
  }
  return digest.number(sum).value();
}

}  // namespace

uint64_t ModelDigests::of(const File& file) {
  Digest digest = wiringOf(file.graph());
  for (const TensorInfo& input : file.inputs()) {
    digest.text(input.name).number(static_cast<uint64_t>(input.dtype));
  }
  uint64_t sum = 0;
  const Message graph = file.message().child(ModelField::graph);
  for (Message& message : graph.children(GraphField::initializer)) {
    const Bytes raw = message.bytes(TensorField::rawData);
    const TensorProto tensor(std::move(message));
    const uint64_t elements = variables_.contains(tensor.name()) ? 0
                              : raw.span.empty()                 ? elementsOf(tensor)
                                                                 : ofRawData(raw);
    sum += headingOf(tensor).text(tensor.name()).number(elements).value();
  }
  return digest.number(sum).value();
}

uint64_t ModelDigests::ofRawData(const Bytes& raw) {
  const auto [entry, isNew] = known_.try_emplace({raw.span.data(), raw.span.size()});
  if (isNew) entry->second = Digest().bytes(raw.span).value();
  dropPages(raw);
  return entry->second;
}

}  // namespace regrad::onnx
