#include "ir/graph.hpp"

#include <bit>
#include <forward_list>

#include "base/element.hpp"
#include "base/memory.hpp"
#include "ir/body.hpp"

namespace regrad {
namespace {

// Enough for shapes, axes and pads. Larger results wait for the ConstantFolding pattern.
constexpr int64_t kSmallElements = 64;
// Some gigabytes. Only a long loop that is unrolled comes near it.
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
bool same(const std::shared_ptr<const Payload>& a, const std::shared_ptr<const Payload>& b) {
  const auto* one = dynamic_cast<const Body*>(a.get());
  const auto* other = dynamic_cast<const Body*>(b.get());
  return a == b || (one != nullptr && other != nullptr && one->isLike(*other));
}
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

class ContentHasher : public Hasher {
 public:
  using Hasher::operator();
  void operator()(const Ints& list) {
    for (const int64_t value : list) (*this)(value);
  }
  void operator()(const Shape& dims) {
    for (const Dim dim : dims) dim.isStatic() ? (*this)(dim.get()) : (*this)(dim.value());
  }
  void operator()(const std::shared_ptr<const Payload>& payload) {
    const auto* body = dynamic_cast<const Body*>(payload.get());
    if (body == nullptr) return (*this)(payload.get());
    for (const Value result : body->results) (*this)(result);
  }
  void operator()(const Tensor& tensor) {
    tensor.size() <= kSmallElements ? (*this)(contentsIfSmall(tensor)) : (*this)(tensor.data());
  }
};

uint32_t hashOf(const Attributes& attributes) {
  ContentHasher hasher;
  for (const auto& [name, value] : attributes) std::visit(hasher, value);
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
  // A loop is never folded, so whatever it reads, it takes a run.
  if (node.is(kInput) || bodyIn(node) != nullptr) return data;
  Node::Source source = node.is(kSymbol) ? sizes : constants;
  for (const Value input : node.inputs()) source = std::max(source, input.node().source());
  for (const Dim dim : node.dims()) {
    if (!dim.isStatic()) source = std::max(source, dim.value().node().source());
  }
  return source;
}

bool isSmall(const Results::Extent& extent) {
  return extent.count >= 0 && extent.count <= kSmallElements;
}

bool isConstant(Value value) { return value.is(kConstant); }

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

struct Graph::Lasting {
  /// Equal lists are held once, so that most comparisons of them end at their addresses.
  const Attributes& keep(uint32_t hash, Attributes&& list) {
    const auto matches = [&](const Attributes& old) { return sameAttributes(old, list); };
    const Attributes* old = attributes.find(hash, matches);
    return old != nullptr ? *old : attributes.add(hash, std::move(list));
  }

  std::forward_list<Origin> origins;
  Interned<Attributes> attributes;
  std::vector<std::shared_ptr<const Lasting>> borrowed;
};

Graph::Graph() : lasting_(std::make_shared<Lasting>()) {}

void Graph::borrowAnew(const Graph& other) {
  lastLender_ = other.lasting_.get();
  if (std::ranges::count(lasting_->borrowed, other.lasting_) == 0)
    lasting_->borrowed.push_back(other.lasting_);
}

template <class Complete>
const Form& Graph::intern(Form& form, const Values& inputs, Complete complete) {
  ContentHasher hasher;
  hasher(form.op);
  hasher(form.attributesHash);
  hasher(form.dims);
  for (const Value input : inputs) {
    require(static_cast<bool>(input), "an input is missing");
    form.operands.push_back(form.op->infersFromValues ? input.number()
                                                      : reinterpret_cast<uintptr_t>(&input.type()));
    hasher(form.operands.back());
  }
  const auto matches = [&](const Form& old) {
    return old.op == form.op && old.operands == form.operands && old.dims == form.dims &&
           (old.attributes == form.attributes || sameAttributes(*old.attributes, *form.attributes));
  };
  if (const Form* old = forms_.find(hasher.hash(), matches)) return *old;

  complete();
  form.foldsAtOnce = form.op->reference != nullptr && isStatic(form.dims) &&
                     std::ranges::all_of(form.results->extents, isSmall);
  return forms_.add(hasher.hash(), std::move(form));
}

Values Graph::add(const Primitive& op, const Values& inputs, Attributes attributes,
                  const Shape& dims) {
  Form form{
      .op = &op, .attributes = &attributes, .attributesHash = hashOf(attributes), .dims = dims};
  const auto complete = [&] {
    form.results = &resultsOf(op.infer(draft(form, inputs)));
    form.attributes = &lasting_->keep(form.attributesHash, std::move(attributes));
    if (&op == &kConstant) form.constant = &draft(form, inputs).get<Tensor>("value");
  };
  return addOfForm(intern(form, inputs, complete), inputs);
}

Values Graph::addLike(const Node& like, const Values& inputs, const Shape& dims) {
  const Form& old = like.form();
  Form form{.op = old.op,
            .attributes = old.attributes,
            .attributesHash = old.attributesHash,
            .constant = old.constant,
            .dims = dims};
  const auto complete = [&] {
    borrowFrom(like.graph());
    form.results = like.is(kConstant) ? &resultsOf(like.types())
                                      : &resultsOf(form.op->infer(draft(form, inputs)));
  };
  return addOfForm(intern(form, inputs, complete), inputs);
}

Values Graph::addOfForm(const Form& form, const Values& inputs) {
  Hasher hasher;
  hasher(&form);
  for (const Value input : inputs) hasher(input);

  if (form.foldsAtOnce && std::ranges::all_of(inputs, isConstant)) {
    const auto matches = [&](const Folded& old) {
      return old.form == &form && old.inputs == inputs;
    };
    if (const Folded* old = folded_.find(hasher.hash(), matches)) return old->results;
    return folded_.add(hasher.hash(), {&form, inputs, fold(draft(form, inputs))}).results;
  }

  const auto matches = [&](const Node& old) { return old.form_ == &form && old.inputs_ == inputs; };
  if (const Node* twin = nodes_.find(hasher.hash(), matches)) return twin->outputs();
  const size_t results = form.results->types.size();
  require(size() < kMostNodes && results <= UINT32_MAX - values_,
          "the model unrolls to more than {} operations", kMostNodes);
  Node& node = nodes_.add(hasher.hash(), draft(form, inputs));
  node.id_ = static_cast<uint32_t>(size() - 1);
  node.number_ = std::exchange(values_, values_ + results);
  node.source_ = sourceOf(node);
  if (!scope_.isLasting) scope_ = {&lasting_->origins.emplace_front(*scope_.origin), true};
  node.origin_ = scope_.origin;
  return node.outputs();
}

const Results& Graph::resultsOf(const Types& types) {
  ContentHasher hasher;
  for (const Type& type : types) {
    hasher(type.dtype);
    hasher(type.shape);
  }
  const auto matches = [&](const Results& old) { return old.types == types; };
  if (const Results* old = results_.find(hasher.hash(), matches)) return *old;

  Results results{types};
  for (const Type& type : results.types) {
    checkLimits(type);
    Results::Extent& extent = results.extents.emplace_back();
    if (!isStatic(type.shape)) continue;
    extent.sizes = sizesOf(type.shape);
    extent.count = product(extent.sizes);
  }
  return results_.add(hasher.hash(), std::move(results));
}

Node Graph::draft(const Form& form, const Values& inputs) {
  Node node;
  node.graph_ = this;
  node.op_ = form.op;
  node.form_ = &form;
  node.results_ = form.results;
  node.inputs_ = inputs;
  return node;
}

Value Graph::input(const InputKey& key, const Type& type) {
  const auto kind = static_cast<int64_t>(key.kind);
  return add(kInput, {},
             {{"name", key.name}, {"kind", kind}, {"index", key.index}, {"dtype", type.dtype}},
             type.shape)[0];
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
  // Taken youngest first, a node comes after all its users, and its repeats come together.
  using Waiting = std::pair<int64_t, const Node*>;
  std::vector<Waiting> heap;
  const auto reach = [&](Value value) {
    if (!value || known(value.node())) return;
    heap.emplace_back(value.node().id(), &value.node());
    std::ranges::push_heap(heap);
  };
  std::ranges::for_each(values, reach);
  std::vector<const Node*> found;
  while (!heap.empty()) {
    const Node* node = heap.front().second;
    std::ranges::pop_heap(heap);
    heap.pop_back();
    if (!found.empty() && found.back() == node) continue;
    found.push_back(node);
    std::ranges::for_each(node->inputs(), reach);
    for (const Dim dim : node->dims()) reach(dim.value());
  }
  std::ranges::reverse(found);
  return found;
}

bool canFold(const Node& node) {
  return node.source() == Node::Source::constants && node.op().reference != nullptr &&
         isStatic(node.dims()) && std::ranges::all_of(node.inputs(), isConstant);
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
  const auto scratch = kernel.scratchBytes > 0 ? allocate(kernel.scratchBytes) : nullptr;
  ThreadPool pool(1);
  kernel.run({inputs.data(), outputs.data(), scratch.get(), pool});

  Values constants;
  for (const Tensor& result : results) {
    // Moved strings still point into the inputs.
    const bool borrows = result.dtype() == DType::string;
    constants.push_back(node.graph().constant(borrows ? Tensor::copy_of(result) : result));
  }
  return constants;
}

}  // namespace regrad
