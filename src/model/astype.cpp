// Each real tensor that the model's results rest on takes the new type under its old name. Where
// ONNX does not define an op for that type, Casts go round it.
#include <algorithm>

#include "base/error.hpp"
#include "model/cutting.hpp"
#include "model/model_access.hpp"
#include "model/real_tensors.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/fields.hpp"
#include "onnx/format/graph_editor.hpp"
#include "onnx/format/parts.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/lower.hpp"
#include "onnx/lower/registry.hpp"

namespace regrad {
namespace {

using onnx::AttributeField;
using onnx::GraphField;
using onnx::Message;
using onnx::NodeField;
using onnx::NodeProto;
using NameSet = std::set<std::string>;

/// Whether an op keeps its types, though Regrad would take the new one: it reads bits, compares
/// with its attributes, or has fewer types in ONNX.
bool keepsItsTypes(const NodeProto& node, DType to) {
  if (node.domain == "ai.onnx.ml" || isAmong(node, {"BitCast", "MurmurHash3"})) return true;
  if (node.is("Celu") && node.opset < 28) return to != DType::float32;
  return to == DType::float64 && node.domain.empty() &&
         isAmong(node, {"RotaryEmbedding", "LinearAttention", "CausalConvWithState"});
}

/// Converts one graph. What it reads from the graphs around it has the new type already.
class Retyper {
 public:
  Retyper(const onnx::GraphProto& graph, RealTensors reals, DType to, NameSet weights,
          NameSet& taken)
      : graph_(graph),
        reals_(std::move(reals)),
        to_(to),
        weights_(std::move(weights)),
        taken_(taken) {
    findKept();
  }

  Message convert(Message graph) {
    std::map<onnx::Names, Message> stored;
    for (Message& node : graph.children(GraphField::node))
      stored[node.texts(NodeField::output)] = std::move(node);
    for (const NodeProto& node : graph_.nodes) addNode(node, stored.at(node.outputs));
    graph.remove(GraphField::node);
    for (Message& node : nodes_) graph.add(GraphField::node, std::move(node));

    graph.editChildren(GraphField::initializer, [&](Message old) -> std::optional<Message> {
      const onnx::TensorProto tensor(std::move(old));
      if (!changes(tensor.name())) return std::nullopt;
      const bool isWeight = weights_.contains(tensor.name());
      Message made = onnx::tensorMessage(tensor.name(),
                                         roundedTo(to_, tensor.decode(), tensor.name(), isWeight));
      if (!tensor.note().empty()) made.add(onnx::TensorField::docString, tensor.note());
      return made;
    });
    for (const int field : {+GraphField::input, +GraphField::output, onnx::kValueInfoField}) {
      graph.editChildren(field, [&](Message info) -> std::optional<Message> {
        using Field = onnx::ValueInfoField;
        if (kept_.contains(info.text(Field::name)) || !info.has(Field::type)) return std::nullopt;
        return info.set(Field::type, retyped(info.child(Field::type), to_));
      });
    }
    return graph;
  }

 private:
  bool changes(const std::string& name) const {
    return reals_.typeOf(name).value_or(to_) != to_ && !kept_.contains(name);
  }

  static const onnx::Signature& signatureOf(const NodeProto& node) {
    return onnx::findOp(node)->signature;
  }

  bool fits(const NodeProto& node, size_t input) const {
    return !keepsItsTypes(node, to_) && signatureOf(node).takes(node, input, to_);
  }

  /// What is computed from constants and sizes alone keeps its type, unless something that changes
  /// reads it. So the scales of a Resize, and arithmetic on sizes, give what they gave.
  void findKept() {
    for (const onnx::TensorProto& tensor : graph_.initializers) {
      if (!weights_.contains(tensor.name())) kept_.insert(tensor.name());
    }
    const auto isKept = [&](const std::string& name) {
      return name.empty() || kept_.contains(name);
    };
    for (const NodeProto& node : graph_.nodes) {
      const bool hasBody =
          std::ranges::any_of(node.attributes, [](auto& a) { return !a.graphs.empty(); });
      if (!hasBody && node.captures.empty() && std::ranges::all_of(node.inputs, isKept))
        keptNodes_.insert(&node);
      if (keptNodes_.contains(&node) || node.is("Shape") || node.is("Size"))
        kept_.insert(node.outputs.begin(), node.outputs.end());
    }
    const auto want = [&](const std::string& name) {
      if (reals_.typeOf(name)) kept_.erase(name);
    };
    for (const onnx::ValueInfo& output : graph_.outputs) want(output.name);
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (keptNodes_.contains(&*node) && std::ranges::all_of(node->outputs, isKept)) continue;
      keptNodes_.erase(&*node);
      std::ranges::for_each(node->outputs, want);
      std::ranges::for_each(node->captures, want);
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (fits(*node, i)) want(node->inputs[i]);
      }
    }
  }

  std::string nameIn(DType dtype, const std::string& name) {
    const std::string stem = fmt::format("{}.{}", name, dtype_name(dtype));
    std::string fresh = stem;
    for (int i = 1; !taken_.insert(fresh).second; ++i) fresh = fmt::format("{}.{}", stem, i);
    return fresh;
  }

  static Message castTo(DType dtype, const std::string& from, const std::string& to) {
    return onnx::nodeMessage(
        {.op = "Cast",
         .inputs = {from},
         .outputs = {to},
         .attributes = {onnx::attributeOf("to", static_cast<int64_t>(dtype))}});
  }

  /// `name` in the type that it had.
  std::string restored(const std::string& name) {
    if (!changes(name)) return name;
    const auto [known, isNew] = restored_.try_emplace(name);
    if (isNew) {
      const DType old = *reals_.typeOf(name);
      nodes_.push_back(castTo(old, name, known->second = nameIn(old, name)));
    }
    return known->second;
  }

  void addNode(const NodeProto& node, Message message) {
    const bool isKept = keptNodes_.contains(&node);
    // A result has the type of the first input if that is real, or else of those that are.
    std::optional<bool> follows;
    message.remove(NodeField::input);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool takesIt = !isKept && fits(node, i);
      message.add(NodeField::input, takesIt ? node.inputs[i] : restored(node.inputs[i]));
      if (!follows && reals_.typeOf(node.inputs[i])) follows = takesIt;
    }
    const bool hasNewType = isKept || setAttributes(node, message, follows);

    std::vector<Message> casts;
    message.remove(NodeField::output);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      // Statistics and states may be float32 whatever the inputs are.
      const bool isFixed =
          i > 0 && (node.op.ends_with("LayerNormalization") || node.domain == "com.microsoft");
      std::string name = node.outputs[i];
      if (changes(name) && (!hasNewType || isFixed)) {
        name = nameIn(*reals_.typeOf(name), name);
        casts.push_back(castTo(to_, name, node.outputs[i]));
      }
      message.add(NodeField::output, name);
    }
    nodes_.push_back(std::move(message));
    std::ranges::move(casts, std::back_inserter(nodes_));
  }

  /// Returns whether the node's real results then have the new type.
  bool setAttributes(const NodeProto& node, Message& message, std::optional<bool> follows) {
    const auto offers = [&](std::string_view name, DType dtype) {
      return signatureOf(node).offers(node, name, dtype);
    };
    const auto setType = [&](std::string_view name, DType dtype) {
      onnx::setAttribute(message,
                         onnx::attributeOf(std::string(name), static_cast<int64_t>(dtype)));
    };
    const bool hasBodies = convertBodies(node, message);
    const std::optional<DType> result = reals_.typeOf(node.outputs.at(0));
    if (!result || node.is("BitCast")) return hasBodies || follows.value_or(false);
    require(to_ != DType::bfloat16 || node.is("ReverseSequence") ||
                node.op.find("Sequence") == std::string::npos,
            "ONNX has no sequences of bfloat16, which {} would need", node.describe());

    // Sums are taken in float32, or in float64 where that is the type.
    const DType summed = to_ == DType::float64 && follows == true ? to_ : DType::float32;
    if (node.attribute("softmax_precision") != nullptr) setType("softmax_precision", summed);
    if (offers("stash_type", summed) && node.outputs.size() == 1 &&
        node.integer("stash_type", 1) != static_cast<int64_t>(summed)) {
      setType("stash_type", summed);
    }
    if (node.is("Constant") || node.is("ConstantOfShape")) {
      if (!offers("value", to_)) return false;
      const Tensor value = roundedTo(to_, valueOf(node), node.outputs[0], false);
      onnx::setAttribute(message.remove(NodeField::attribute), onnx::attributeOf("value", value));
      return true;
    }
    for (const std::string_view name : kResultTypes) {
      if (!offers(name, *result)) continue;
      if (offers(name, to_)) setType(name, to_);
      if (offers(name, to_) || node.attribute(name) != nullptr) return offers(name, to_);
    }
    return hasBodies || follows.value_or(false);
  }

  static Tensor valueOf(const NodeProto& constant) {
    if (constant.attributes.empty()) return Tensor::zeros(DType::float32, {1});
    const onnx::AttributeProto& value = constant.attributes[0];
    if (value.tensor) return value.tensor->decode();
    const bool isList = value.type == onnx::AttributeType::reals;
    return Tensor::copy_of({value.reals.data(), isList ? Ints{std::ssize(value.reals)} : Ints{}});
  }

  /// Converts its subgraphs, and the type of an empty optional. Returns whether there were any.
  bool convertBodies(const NodeProto& node, Message& message) {
    return message.editChildren(
        NodeField::attribute, [&](Message stored) -> std::optional<Message> {
          if (stored.has(AttributeField::typeProto))
            return stored.set(AttributeField::typeProto,
                              retyped(stored.child(AttributeField::typeProto), to_, true));
          if (!stored.has(AttributeField::graph)) return std::nullopt;
          require(to_ != DType::bfloat16 || node.opset >= 16 || !node.domain.empty(),
                  "{} takes bfloat16 only from opset 16 on", node.describe());
          const onnx::GraphProto& body =
              node.attribute(stored.text(AttributeField::name))->graphs.at(0);
          Retyper inner(body, reals_.within(node, body), to_, {}, taken_);
          return stored.set(AttributeField::graph,
                            inner.convert(stored.child(AttributeField::graph)));
        });
  }

  const onnx::GraphProto& graph_;
  RealTensors reals_;  ///< as they were
  DType to_;
  NameSet weights_;
  NameSet& taken_;
  NameSet kept_;
  std::set<const NodeProto*> keptNodes_;
  std::map<std::string, std::string> restored_;
  std::vector<Message> nodes_;
};

Message inType(const onnx::File& file, DType dtype) {
  // One function may be called with several types.
  if (file.message().has(onnx::ModelField::functions))
    return inType(onnx::File(withFunctionsInlined(file)), dtype);
  onnx::requireSupported(file);
  onnx::Opsets opsets = file.opsets();
  const int64_t least = dtype == DType::bfloat16 ? 13 : 6;
  const int64_t opset = opsets.try_emplace("", 13).first->second;
  require(opset >= least, "converting to {} needs opset {} or later, and the model has opset {}",
          dtype_name(dtype), least, opset);

  NameSet taken;
  onnx::collectNames(file.graph(), taken);
  const onnx::Names weights = onnx::defaultWeights(file);
  Message model = file.message();
  Message graph =
      Retyper(file.graph(), RealTensors(file), dtype, {weights.begin(), weights.end()}, taken)
          .convert(model.child(onnx::ModelField::graph));
  if (opsets != file.opsets()) return onnx::withGraph(std::move(model), std::move(graph), opsets);
  return model.set(onnx::ModelField::graph, std::move(graph));
}

}  // namespace

Model Model::astype(DType dtype) const {
  require(isFloat(dtype), "a model's type must be float64, float32, float16 or bfloat16, not {}",
          dtype_name(dtype));
  return Model(onnx::mappedFilesOf(file_->message()).guard([&] {
    std::vector<onnx::Part> parts = onnx::partsOf(file_->message());
    for (onnx::Part& one : parts)
      one.outline = onnx::outlineOf(ModelAccess::file(part(one.name).astype(dtype)).message());
    return std::make_shared<const onnx::File>(onnx::withParts(inType(*file_, dtype), parts));
  }));
}

}  // namespace regrad
