#include "regrad/builder.hpp"

#include "base/element.hpp"
#include "model/builder_graph.hpp"
#include "model/model_access.hpp"
#include "model/saving.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/file.hpp"
#include "onnx/lower/registry.hpp"
#include "onnx/lower/requests.hpp"
#include "ops/elementwise.hpp"
#include "regrad/data.hpp"

namespace regrad {
namespace {

using onnx::attributeOf;
using onnx::AttributeProto;
using onnx::NodeProto;
Model emptyModel(int64_t opset) {
  require(opset >= 1 && opset <= onnx::kNewestOpset, "the opset must be 1 to {}, not {}",
          onnx::kNewestOpset, opset);
  return ModelAccess::wrap(std::make_shared<const onnx::File>(
      onnx::withGraph({}, onnx::graphMessage({}), {{"", opset}})));
}

AttributeProto realsOf(const std::string& name, const std::vector<double>& values, bool isList) {
  return {.name = name,
          .type = isList ? onnx::AttributeType::reals : onnx::AttributeType::real,
          .reals = {values.begin(), values.end()}};
}

/// Turns a value into the kind of attribute that the op takes under its name: 1 may be a float, and
/// "float32" an int.
struct AttributeWriter {
  bool wants(std::string_view kind) const {
    const std::string words = fmt::format(" {} ", accepted);
    return std::ranges::any_of(std::string_view(" !@<"), [&](char end) {
      return words.find(fmt::format(" {}:{}{}", name, kind, end)) != std::string::npos;
    });
  }

  AttributeProto operator()(int64_t value) const {
    return wants("float") ? (*this)(static_cast<double>(value)) : attributeOf(name, value);
  }
  AttributeProto operator()(double value) const { return realsOf(name, {value}, false); }
  AttributeProto operator()(const Ints& list) const {
    return wants("floats") ? realsOf(name, {list.begin(), list.end()}, true)
                           : attributeOf(name, list);
  }
  AttributeProto operator()(const std::vector<double>& list) const {
    return realsOf(name, list, true);
  }
  AttributeProto operator()(const std::string& text) const {
    for (int64_t code = 1; wants("int") && dtypeFromCode(code); ++code) {
      if (dtype_name(static_cast<DType>(code)) == text) return attributeOf(name, code);
    }
    return attributeOf(name, text);
  }
  AttributeProto operator()(const onnx::Names& texts) const { return attributeOf(name, texts); }
  AttributeProto operator()(const Tensor& tensor) const {
    return attributeOf(name, Tensor::copy_of(tensor));
  }
  AttributeProto operator()(const Builder& body) const {
    require(BuilderGraph::of(body).sees(owner) && &BuilderGraph::of(body) != &owner,
            "attribute '{}' must be a subgraph of this builder", name);
    return attributeOf(name, BuilderGraph::of(body).subgraph());
  }
  AttributeProto operator()(const std::vector<std::byte>& bytes) const {
    const auto copy = std::make_shared<const std::vector<std::byte>>(bytes);
    return attributeOf(name, onnx::readGraph(onnx::Message(Bytes{*copy, copy}), owner.opsets()));
  }

  BuilderGraph& owner;
  const std::string& name;
  std::string_view accepted;
};

int usualOutputs(const NodeProto& node, const std::vector<OpInput>& inputs) {
  constexpr std::pair<std::string_view, int> kCounts[] = {
      {"TopK", 2},       {"RNN", 2}, {"GRU", 2}, {"LSTM", 3}, {"DynamicQuantizeLinear", 3},
      {"StringSplit", 2}};
  for (const auto& [op, count] : kCounts) {
    if (node.is(op)) return count;
  }
  for (const AttributeProto& attribute : node.attributes) {
    // The body of a Loop gives its condition first.
    if (!attribute.graphs.empty()) return std::ssize(attribute.graphs[0].outputs) - node.is("Loop");
    if (node.is("Split") && attribute.name == "split") return std::ssize(attribute.integers);
  }
  if (node.is("Split") && inputs.size() > 1 && inputs[1].constant)
    return inputs[1].constant->size();
  if (node.is("BatchNormalization") && node.integer("training_mode", 0) != 0) return 3;
  return node.integer("num_outputs", 1);
}

/// The types to try for the plain numbers among `inputs`: pairs of one for reals and one for
/// integers. Mul(x, 2) needs the type of x, Reshape(x, [2]) int64, and Resize float32.
std::vector<std::pair<DType, DType>> typesForNumbers(const std::vector<OpInput>& inputs) {
  std::optional<DType> like;
  for (const OpInput& input : inputs) {
    if (like || input.adapts_type || (!input.expression && !input.constant)) continue;
    const DType dtype = input.expression ? input.expression.info().dtype : input.constant->dtype();
    if (isFloat(dtype) || isInteger(dtype)) like = dtype;
  }
  const DType real = like && isFloat(*like) ? *like : DType::float32;
  if (std::ranges::none_of(inputs, &OpInput::adapts_type)) return {{real, DType::int64}};
  return {{real, DType::int64},
          {real, like.value_or(real)},
          {DType::float32, DType::int64},
          {DType::float32, DType::float32},
          {real, DType::int32}};
}

}  // namespace

TensorInfo Expression::info() const { return BuilderGraph::of(*this).infoOf(*this); }
Builder Expression::builder() const { return BuilderGraph::of(*this).builder(); }

std::string Expression::primitive() const {
  const Value value = BuilderGraph::of(*this).valueOf(*this);
  return value ? std::string(value.node().op().name) : "";
}

std::vector<Expression> Expression::operands() const {
  BuilderGraph& owner = BuilderGraph::of(*this);
  require(owner.isBorrowed(), "only a pattern can take an expression apart");
  std::vector<Expression> operands;
  for (const Value input : owner.valueOf(*this).node().inputs())
    operands.push_back(owner.wrap(input));
  return operands;
}

std::optional<double> Expression::number() const {
  const Value value = BuilderGraph::of(*this).valueOf(*this);
  return value ? ops::uniformValue(value) : std::nullopt;
}

bool Expression::same_as(const Expression& other) const {
  const Value value = BuilderGraph::of(*this).valueOf(*this);
  return value ? value == BuilderGraph::of(other).valueOf(other) : name_ == other.name_;
}

Builder::Builder(std::optional<int64_t> opset)
    : Builder(emptyModel(opset.value_or(BuilderGraph::kDefaultOpset))) {}

Builder::Builder(const Model& model, std::optional<int64_t> opset) {
  const bool converts = opset && model.opsets()[""] != *opset;
  owner_ = std::make_shared<BuilderGraph>(converts ? inStandardOps(model, opset) : model);
}

Expression Builder::input(const std::string& name, DType dtype, const std::vector<Axis>& shape) {
  return owner_->input({name, dtype, shape});
}

Expression Builder::weight(const std::string& name, const TensorView& values) {
  return owner_->weight(name, Tensor::copy_of(values));
}

Expression Builder::constant(const TensorView& values) {
  return owner_->constant(Tensor::copy_of(values));
}

Expression Builder::operator[](const std::string& name) const { return owner_->find(name); }

std::vector<Expression> Builder::node(const std::string& op, const std::vector<OpInput>& inputs,
                                      const OpAttributes& attributes, std::optional<int> outputs) {
  NodeProto node = owner_->nodeOf(op);
  const onnx::Registration* registration = onnx::findOp(node);
  if (registration == nullptr) {
    const onnx::Names names = onnx::opNames();
    require(std::ranges::count(names, op) == 0, "opset {} has no op {}", node.opset, op);
    fail("there is no op '{}'{}", op, didYouMean(op, names));
  }
  for (const auto& [name, value] : attributes) {
    node.attributes.push_back(
        std::visit(AttributeWriter{*owner_, name, registration->op.attributes}, value));
  }
  const int count = outputs.value_or(usualOutputs(node, inputs));
  require(count >= 1, "{} needs at least one output", op);

  std::exception_ptr firstFailure;
  for (const auto& [real, integer] : typesForNumbers(inputs)) {
    const size_t before = owner_->nodeCount();
    try {
      node.inputs.clear();
      for (const OpInput& input : inputs) {
        Expression given = input.expression;
        if (input.constant) {
          const DType dtype = isFloat(input.constant->dtype()) ? real : integer;
          given = owner_->constant(input.adapts_type ? convert(*input.constant, dtype)
                                                     : *input.constant);
        }
        node.inputs.push_back(given ? owner_->nameOf(given) : "");
      }
      return owner_->add(node, count);
    } catch (const Error&) {
      owner_->dropNodesFrom(before);
      if (!firstFailure) firstFailure = std::current_exception();
    }
  }
  std::rethrow_exception(firstFailure);
}

Expression Builder::op(const std::string& op, const std::vector<OpInput>& inputs,
                       const OpAttributes& attributes) {
  return node(op, inputs, attributes)[0];
}

Expression Builder::op(const std::string& op, const std::vector<OpInput>& inputs) {
  return node(op, inputs, {})[0];
}

std::vector<Expression> Builder::grad(const Expression& of, const std::vector<Expression>& wrt) {
  require(!owner_->isBorrowed(), "an op, gradient or pattern of your own cannot take a gradient");
  require(!wrt.empty(), "grad: `wrt` must list at least one tensor");
  const auto nameOf = [&](const Expression& x) {
    const TensorInfo info = x.info();
    require(isFloat(info.dtype), "grad: '{}' is {}, and only floating tensors have gradients",
            info.name, dtype_name(info.dtype));
    return owner_->nameOf(x);
  };
  onnx::Names names;
  std::ranges::transform(wrt, std::back_inserter(names), nameOf);
  return owner_->add(onnx::requestNode("Grad", names, {nameOf(of)}, {}, {}), std::ssize(wrt));
}

Builder Builder::subgraph() { return Builder(std::make_shared<BuilderGraph>(owner_)); }

void Builder::output(const std::string& name, const Expression& value) {
  owner_->output(name, value);
}

Model Builder::build() const { return owner_->build(); }

Expression apply_op(const std::string& op, const std::vector<OpInput>& inputs) {
  BuilderGraph* innermost = nullptr;
  for (const OpInput& input : inputs) {
    if (!input.expression) continue;
    BuilderGraph& owner = BuilderGraph::of(input.expression);
    if (innermost == nullptr || owner.sees(*innermost)) innermost = &owner;
  }
  require(innermost != nullptr, "{} needs an expression among its inputs", op);
  return innermost->builder().op(op, inputs);
}

}  // namespace regrad
