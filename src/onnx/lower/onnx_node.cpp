#include "onnx/lower/onnx_node.hpp"

#include "onnx/lower/limits.hpp"
#include "onnx/lower/signature.hpp"
#include "ops/dims.hpp"
#include "ops/movement.hpp"

namespace regrad::onnx {

OnnxNode::OnnxNode(const NodeProto& proto, const Signature& signature, Values inputs,
                   Context& context)
    : proto_(proto), signature_(signature), inputs_(std::move(inputs)), context_(context) {
  signature.check(proto, inputs_);
}

Value OnnxNode::scalarInput(size_t i) const {
  const Value x = input(i);
  if (!x) return x;
  if (!mayEqual(ops::countOf(x.shape()), 1)) {
    fail("input {} must be a single number, not {}", i, toString(x.type()));
  }
  return ops::reshape(x, {});
}

bool OnnxNode::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

int64_t OnnxNode::integer(std::string_view name, int64_t otherwise) const {
  return proto_.integer(name, otherwise);
}

double OnnxNode::real(std::string_view name, float otherwise) const {
  return has(name) ? proto_.attribute(name)->reals[0] : otherwise;
}

std::string_view OnnxNode::text(std::string_view name) const {
  return has(name) ? std::string_view(proto_.attribute(name)->strings[0]) : "";
}

Ints OnnxNode::ints(std::string_view name, const Ints& otherwise) const {
  return has(name) ? proto_.attribute(name)->integers : otherwise;
}

std::vector<float> OnnxNode::reals(std::string_view name) const {
  return has(name) ? proto_.attribute(name)->reals : std::vector<float>();
}

Names OnnxNode::texts(std::string_view name) const {
  return has(name) ? proto_.attribute(name)->strings : Names();
}

Tensor OnnxNode::tensor(std::string_view name) const {
  return has(name) ? proto_.attribute(name)->tensor->decode() : Tensor();
}

const GraphProto& OnnxNode::subgraph(std::string_view name) const {
  return proto_.attribute(name)->graphs[0];
}

int OnnxNode::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  if (text(name).empty()) return 0;
  const auto* found = std::ranges::find(options, text(name));
  if (found == options.end()) {
    fail("attribute '{}' is '{}', but must be one of {}", name, printable(text(name)),
         quotedList({options.begin(), options.end()}));
  }
  return static_cast<int>(found - options.begin());
}

DType OnnxNode::dtype(std::string_view name, DType otherwise) const {
  if (!has(name)) return allowedType(name, otherwise);
  const std::optional<DType> dtype = dtypeFromCode(integer(name));
  require(dtype.has_value(), "attribute '{}' is {}, which is no element type", name, integer(name));
  return allowedType(name, *dtype);
}

DType OnnxNode::allowedType(std::string_view name, DType dtype) const {
  signature_.checkType(name, dtype, opset(), fmt::format("attribute '{}'", name));
  require(isStorable(dtype), "{} is not supported", dtype_name(dtype));
  return dtype;
}

int64_t OnnxNode::axis(int64_t otherwise) const {
  return ops::normalizeAxis(integer("axis", otherwise), input(0).rank());
}

std::optional<Shape> OnnxNode::list(std::string_view name, size_t i) const {
  if (has(name)) return shapeOf(ints(name));
  if (!input(i)) return std::nullopt;
  const auto isLong = [](Dim size) { return size.isStatic() && size != 1; };
  require(std::ranges::count_if(input(i).shape(), isLong) <= 1, "'{}' must be a list, not {}", name,
          toString(input(i).shape()));
  const int64_t count = product(input(i).sizes());
  require(count <= kMostUnrolled, "'{}' has {} numbers; the limit is {}", name, count,
          kMostUnrolled);
  return ops::elementsOf(input(i));
}

std::optional<Ints> OnnxNode::axes(size_t i, int64_t rank) const {
  const std::optional<Shape> given = list("axes", i);
  if (!given) return std::nullopt;
  Ints axes;
  for (const int64_t axis : sizesOf(*given)) {
    // PyTorch reduces a scalar along the one axis that it might have.
    if (rank == 0 && (axis == 0 || axis == -1)) continue;
    const int64_t normal = ops::normalizeAxis(axis, rank);
    const bool isSet = proto_.op.starts_with("Reduce") || proto_.op == "Squeeze";
    require(isSet || !contains(axes, normal), "axis {} is listed twice", normal);
    if (!contains(axes, normal)) axes.push_back(normal);
  }
  return axes;
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return result;
}

}  // namespace regrad::onnx
