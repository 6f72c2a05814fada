#include "ir/graph.hpp"

#include <bit>
#include <cstring>
#include <unordered_set>

#include "base/element.hpp"

namespace regrad {
namespace {

// Enough for shapes, axes and pads. Larger results wait for the ConstantFolding pattern.
constexpr int64_t kSmallElements = 64;
// Some gigabytes. Only a long loop with a large body comes near it.
constexpr int64_t kMostNodes = 1 << 24;

/// Small tensors are told apart by their contents, and large ones by their address.
std::string_view contentsIfSmall(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()),
          tensor.size() <= kSmallElements ? tensor.nbytes() : 0};
}

bool same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.size() <= kSmallElements ? contentsIfSmall(a) == contentsIfSmall(b)
                                     : a.data() == b.data());
}
bool same(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }
template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}

bool sameAttributes(const Attributes& a, const Attributes& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    const auto sameValue = [&]<class T>(const T& value) {
      return std::holds_alternative<T>(y.second) && same(value, std::get<T>(y.second));
    };
    return x.first == y.first && std::visit(sameValue, x.second);
  });
}

class Hasher {
 public:
  template <class T>
  void operator()(const T& value) {
    hash_ = (std::rotl(hash_, 23) ^ std::hash<T>()(value)) * 0x9e3779b97f4a7c15;
  }
  void operator()(const Ints& list) {
    for (const int64_t value : list) (*this)(value);
  }
  void operator()(const Tensor& tensor) {
    tensor.size() <= kSmallElements ? (*this)(contentsIfSmall(tensor)) : (*this)(tensor.data());
  }
  size_t hash() const { return hash_; }

 private:
  size_t hash_ = 0;
};

size_t hashOf(const Node& node) {
  Hasher hasher;
  hasher(&node.op());
  for (const Value input : node.inputs()) hasher(input);
  for (const Dim dim : node.dims()) dim.isStatic() ? hasher(dim.get()) : hasher(dim.value());
  for (const auto& [name, value] : node.attributes()) std::visit(hasher, value);
  return hasher.hash();
}

void checkLimits(const Type& type) {
  require(type.shape.size() <= kMaxRank, "a tensor has {} axes; the limit is {}", type.shape.size(),
          kMaxRank);
  Ints known;
  for (const Dim dim : type.shape) known.push_back(dim.isStatic() ? dim.get() : 1);
  product(known);
  if (!isStorable(type.dtype)) failNotComputable(type.dtype);
}

Node::Source sourceOf(const Node& node) {
  using enum Node::Source;
  Node::Source source = node.is(kInput) ? data : node.is(kSymbol) ? sizes : constants;
  for (const Value input : node.inputs()) source = std::max(source, input.node().source());
  for (const Dim dim : node.dims()) {
    if (!dim.isStatic()) source = std::max(source, dim.value().node().source());
  }
  return source;
}

bool isSmall(const Type& type) { return product(sizesOf(type.shape)) <= kSmallElements; }

}  // namespace

const Primitive kInput = {
    .name = "input",
    .infer = [](const Node& node) { return Types{{node.get<DType>("dtype"), node.dims()}}; },
};

const Primitive kSymbol = {
    .name = "symbol",
    .infer = [](const Node&) { return Types{{DType::int64, {}}}; },
};

const Primitive kConstant = {
    .name = "constant",
    .infer =
        [](const Node& node) {
          const auto& tensor = node.get<Tensor>("value");
          return Types{{tensor.dtype(), shapeOf(tensor.shape())}};
        },
};

Values Graph::add(const Primitive& op, Values inputs, Attributes attributes, Shape dims) {
  for (const Value input : inputs) require(static_cast<bool>(input), "an input is missing");
  Node node;
  node.graph_ = this;
  node.op_ = &op;
  node.inputs_ = std::move(inputs);
  node.dims_ = std::move(dims);
  node.attributes_ = std::move(attributes);
  node.origin_ = origin_;

  const size_t hash = hashOf(node);
  for (auto [at, end] = byHash_.equal_range(hash); at != end; ++at) {
    const Node& twin = *at->second;
    if (twin.is(op) && twin.inputs_ == node.inputs_ && twin.dims_ == node.dims_ &&
        sameAttributes(twin.attributes_, node.attributes_)) {
      return twin.outputs();
    }
  }

  node.types_ = op.infer(node);
  std::ranges::for_each(node.types_, checkLimits);
  if (canFold(node) && std::ranges::all_of(node.types_, isSmall)) return fold(node);
  require(size() < kMostNodes, "the model unrolls to more than {} operations", kMostNodes);
  node.id_ = size();
  node.source_ = sourceOf(node);
  const Node& added = nodes_.emplace_back(std::move(node));
  byHash_.emplace(hash, &added);
  return added.outputs();
}

Value Graph::input(const std::string& name, const Type& type) {
  return add(kInput, {}, {{"name", name}, {"dtype", type.dtype}}, type.shape)[0];
}

Dim Graph::symbol(const std::string& name) { return Dim(add(kSymbol, {}, {{"name", name}})[0]); }

Value Graph::constant(const Tensor& tensor) { return add(kConstant, {}, {{"value", tensor}})[0]; }

Value Graph::scalar(double value, DType dtype) {
  Tensor tensor(dtype, {});
  storeElement(dtype, tensor.mutable_data(), 0, value);
  return constant(tensor);
}

Value Graph::scalar(Dim dim) {
  if (!dim.isStatic()) return dim.value();
  const int64_t value = dim.get();
  return constant(Tensor::copy_of(TensorView(&value, {})));
}

std::vector<const Node*> nodesBehind(const Values& values) {
  return nodesBehind(values, [](const Node&) { return false; });
}

std::vector<const Node*> nodesBehind(const Values& values, FunctionRef<bool(const Node&)> known) {
  std::vector<const Node*> found;
  std::unordered_set<const Node*> seen;
  const auto reach = [&](Value value) {
    if (value && !known(value.node()) && seen.insert(&value.node()).second) {
      found.push_back(&value.node());
    }
  };
  std::ranges::for_each(values, reach);
  for (size_t next = 0; next < found.size(); ++next) {
    const Node& node = *found[next];
    std::ranges::for_each(node.inputs(), reach);
    for (const Dim dim : node.dims()) reach(dim.value());
  }
  std::ranges::sort(found, {}, &Node::id);
  return found;
}

bool canFold(const Node& node) {
  return node.op().reference != nullptr && isStatic(node.dims()) &&
         std::ranges::all_of(node.inputs(), [](Value input) { return input.is(kConstant); });
}

Values fold(const Node& node) {
  std::vector<const void*> inputs;
  for (const Value input : node.inputs()) inputs.push_back(input.constant()->data());
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const Type& type : node.types()) {
    outputs.push_back(results.emplace_back(type.dtype, sizesOf(type.shape)).mutable_data());
  }
  const Kernel kernel = node.op().reference(node);
  Tensor scratch(DType::uint8, {static_cast<int64_t>(kernel.scratchBytes)});
  ThreadPool pool(1);
  kernel.run(
      {inputs.data(), outputs.data(), static_cast<std::byte*>(scratch.mutable_data()), pool});

  Values constants;
  for (const Tensor& result : results) {
    // Moved strings still point into the inputs.
    const bool borrows = result.dtype() == DType::string;
    constants.push_back(node.graph().constant(borrows ? Tensor::copy_of(result) : result));
  }
  return constants;
}

}  // namespace regrad
