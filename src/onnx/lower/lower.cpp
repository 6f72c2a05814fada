#include "onnx/lower/lower.hpp"

#include <unordered_map>

#include "base/interrupt.hpp"
#include "onnx/format/file.hpp"
#include "onnx/lower/registry.hpp"
#include "onnx/lower/stacked_sequences.hpp"
#include "ops/ops.hpp"

namespace regrad::onnx {
namespace {

/// The tensors of one graph, by name.
struct Scope {
  Scope(const GraphProto& graph, Scope* around) : proto(graph), outer(around) {
    for (const TensorProto& tensor : graph.initializers) initializers[tensor.name()] = &tensor;
  }

  const GraphProto& proto;
  Scope* outer;
  int64_t instance = 0;  ///< tells apart the trips through one body
  bool isLoweredOnce = outer != nullptr && outer->isLoweredOnce;
  Value tripKey = outer != nullptr ? outer->tripKey : Value();  ///< of the random numbers
  std::unordered_map<std::string_view, const TensorProto*> initializers;
  std::map<std::string, Value> tensors;
};

class Lowerer final : public Context {
 public:
  Lowerer(const File& file, Graph& graph, const LowerOptions& options, RuleCounts& counts)
      : file_(file), graph_(graph), options_(options), counts_(counts), tagged_(options.tagged) {
    forEachNode(file.graph(), [&](const NodeProto& node) {
      const AttributeProto* xs = node.isGradient() ? node.attribute("xs") : nullptr;
      if (!xs) return;
      tagged_.insert(node.inputs.begin(),
                     node.inputs.begin() + std::min(xs->strings.size(), node.inputs.size()));
    });
  }

  Lowered run() {
    Scope main(file_.graph(), nullptr);
    const Entered entered(*this, main);
    for (const auto& [name, value] : options_.bindings) define(main, name, value);
    for (const std::string& name : options_.tagged) {
      if (file_.findInitializer(name)) find(name);
    }
    for (const NodeProto& node : main.proto.nodes) {
      if (isNeeded(node)) lowerNode(node);
    }
    for (const ValueInfo& output : main.proto.outputs) {
      if (!options_.needed || options_.needed->contains(output.name))
        checkOutput(output, find(output.name));
    }
    return {std::move(main.tensors), std::move(statistics_)};
  }

  Graph& graph() override { return graph_; }
  Mode mode() const override { return options_.mode; }
  Dim samples() const override { return options_.samples; }

  Value random(const NodeProto& node, const Shape& shape, int draw) override {
    const int64_t stream =
        streams_.try_emplace({&node, scope_->instance, draw}, std::ssize(streams_)).first->second;
    if (!scope_->tripKey) return ops::randomUniform(randomKey(), stream, shape);
    return make(ops::kRandom, {randomKey()}, {{"stream", stream}, {"in_loop", int64_t{1}}}, shape);
  }

  Values lowerBody(const GraphProto& body, const Values& arguments) override {
    Scope inner(body, scope_);
    return lowerScope(inner, arguments);
  }

  Values lowerOnce(const GraphProto& body, const Values& arguments, Value trip) override {
    Scope inner(body, scope_);
    inner.isLoweredOnce = true;
    if (trip) {
      // Each trip has a seed of its own. The first factor keeps those of nested loops apart.
      constexpr int64_t kOfSeed = 0x5851F42D4C957F2D, kOfTrip = 0x2545F4914F6CDD1D;
      inner.tripKey = randomKey() * ops::tensorOf(graph_, {kOfSeed, 1}) +
                      (trip + 1) * ops::tensorOf(graph_, {kOfTrip, 0});
    }
    return lowerScope(inner, arguments);
  }

  Values captured(const NodeProto& node) override {
    Values values;
    for (const std::string& name : node.captures) values.push_back(find(name));
    return values;
  }

  Value evaluateAt(const NodeProto& caller, const std::string& name, const Names& arguments,
                   const Values& values) override {
    Scope changed(scope_->proto, scope_);
    changed.initializers.clear();
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (find(arguments[i]) != values[i]) changed.tensors[arguments[i]] = values[i];
    }
    if (changed.tensors.empty()) return find(name);

    const auto isChanged = [&](const std::string& read) { return changed.tensors.contains(read); };
    const auto isGiven = [&](const std::string& made) {
      return std::ranges::find(arguments, made) != arguments.end();
    };
    changed.instance = scope_->instance;
    const Entered entered(*this, changed);
    for (const NodeProto& node : changed.proto.nodes) {
      if (&node == &caller) break;
      if (std::ranges::any_of(node.outputs, isGiven)) continue;
      if (&changed.proto == &file_.graph() && !isNeeded(node)) continue;
      if (std::ranges::any_of(node.inputs, isChanged) ||
          std::ranges::any_of(node.captures, isChanged)) {
        require(!node.isGradient(), "it cannot move the point at which another Gradient is taken");
        lowerNode(node);
      }
    }
    return find(name);
  }

  void updateStatistic(const std::string& name, FunctionRef<Value(Value)> step) override {
    const std::string source(file_.original(name));
    if (mode() != Mode::training || !file_.findInitializer(source)) return;
    if (scope_->isLoweredOnce) throw NeedsFeed();  // it moves in each trip
    Value& latest = statistics_.try_emplace(source, find(name)).first->second;
    latest = step(latest);
  }

 private:
  /// Makes a scope the current one for as long as it lives.
  class Entered {
   public:
    Entered(Lowerer& lowerer, Scope& scope)
        : current_(lowerer.scope_), before_(std::exchange(current_, &scope)) {}
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;
    ~Entered() { current_ = before_; }

   private:
    Scope*& current_;
    Scope* before_;
  };

  Value randomKey() {
    if (scope_->tripKey) return scope_->tripKey;
    return options_.randomKey ? options_.randomKey : ops::full(graph_, {2}, 0, DType::int64);
  }

  Values lowerScope(Scope& inner, const Values& arguments) {
    const GraphProto& body = inner.proto;
    require(body.inputs.size() == arguments.size(), "its subgraph has {} inputs, but is given {}",
            body.inputs.size(), arguments.size());
    // Each loop has a bound of its own, but loops within loops multiply.
    constexpr int64_t kMostBodies = 1 << 20;
    require(instances_ < kMostBodies, "the model's subgraphs run more than {} times in all",
            kMostBodies);
    pollInterrupt();
    const Entered entered(*this, inner);
    inner.instance = ++instances_;
    for (size_t i = 0; i < arguments.size(); ++i) define(inner, body.inputs[i].name, arguments[i]);
    for (const NodeProto& node : body.nodes) lowerNode(node);
    Values outputs;
    for (const ValueInfo& output : body.outputs) outputs.push_back(find(output.name));
    return outputs;
  }

  void define(Scope& scope, const std::string& name, Value value) {
    scope.tensors[name] = tagged_.contains(name) ? ops::tag(value, name) : value;
  }

  /// Of a node of the main graph.
  bool isNeeded(const NodeProto& node) const {
    return !options_.needed || std::ranges::any_of(node.outputs, [&](const std::string& name) {
      return !name.empty() && options_.needed->contains(name);
    });
  }

  Tensor decode(const Scope& scope, const TensorProto& tensor) const {
    if (!options_.decoded || scope.outer) return tensor.decode();
    const auto known = options_.decoded->find(tensor.name());
    if (known != options_.decoded->end()) return known->second;
    return options_.decoded->emplace(tensor.name(), tensor.decode()).first->second;
  }

  /// Initializers are decoded on their first use.
  Value find(const std::string& name) {
    for (Scope* scope = scope_; scope; scope = scope->outer) {
      if (const auto found = scope->tensors.find(name); found != scope->tensors.end()) {
        return found->second;
      }
      if (const auto found = scope->initializers.find(name); found != scope->initializers.end()) {
        define(*scope, name, graph_.constant(decode(*scope, *found->second)));
        return scope->tensors[name];
      }
      const Names& sparse = scope->proto.sparseInitializers;
      require(std::ranges::find(sparse, name) == sparse.end(),
              "'{}' is a sparse initializer, which is not supported", name);
    }
    fail("'{}' has no value", name);
  }

  void lowerNode(const NodeProto& node) {
    const Registration& registration = *findOp(node);
    graph_.within(makeOrigin(node.describe()), [&] {
      Values inputs;
      for (const std::string& name : node.inputs) {
        inputs.push_back(name.empty() ? Value() : find(name));
        if (!node.is("ConcatFromSequence") && !node.is("Identity"))
          inputs.back() = withMembersApart(inputs.back());
      }
      const Values results =
          registration.lower(OnnxNode(node, registration.signature, std::move(inputs), *this));
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        require(i < results.size() && results[i], "it has no value for output {}", i);
        define(*scope_, node.outputs[i], results[i]);
      }
    });
    ++counts_[registration.pattern];
  }

  void checkOutput(const ValueInfo& declared, Value value) const {
    // The type of a gradient's output may be a guess: see inferTensors.
    const NodeProto* producer = file_.producer(declared.name);
    if (!declared.hasType || ops::isContainer(value) || (producer && producer->isGradient()))
      return;
    require(declared.dtype == value.dtype(), "output '{}' is declared as {}, but comes out as {}",
            declared.name, dtype_name(declared.dtype), dtype_name(value.dtype()));
  }

  const File& file_;
  Graph& graph_;
  const LowerOptions& options_;
  RuleCounts& counts_;
  std::set<std::string> tagged_;
  Scope* scope_ = nullptr;
  int64_t instances_ = 0;
  std::map<std::tuple<const NodeProto*, int64_t, int>, int64_t> streams_;
  std::map<std::string, Value> statistics_;
};

}  // namespace

Lowered lower(const File& file, Graph& graph, const LowerOptions& options, RuleCounts& counts) {
  requireSupported(file);
  return Lowerer(file, graph, options, counts).run();
}

}  // namespace regrad::onnx
