#include "onnx/lower/lowerings/foresight.hpp"

#include <cstring>
#include <set>

#include "base/interrupt.hpp"
#include "base/memory.hpp"
#include "ir/rewriter.hpp"

namespace regrad::onnx {
namespace {

/// Reference kernels are slow, so beyond this many elements a trip, foresight gains nothing.
constexpr int64_t kMostElements = 1024;

/// The part of a body that its condition depends on, in this trip or a later one.
struct Decider {
  Decider(const GraphProto& whole, size_t states) : body(whole) {
    std::set<std::string> needed = {whole.outputs[0].name};
    const auto isNeeded = [&](const std::string& name) { return needed.contains(name); };
    for (size_t before = 0; std::exchange(before, needed.size()) != needed.size();) {
      for (auto node = whole.nodes.rbegin(); node != whole.nodes.rend(); ++node) {
        if (std::ranges::none_of(node->outputs, isNeeded)) continue;
        needed.insert(node->inputs.begin(), node->inputs.end());
        needed.insert(node->captures.begin(), node->captures.end());
        needed.erase("");
      }
      for (size_t i = 0; i < states; ++i) {
        if (isNeeded(whole.inputs[i + 1].name)) needed.insert(whole.outputs[i].name);
      }
    }
    std::erase_if(body.nodes, [&](const NodeProto& node) {
      return std::ranges::none_of(node.outputs, isNeeded);
    });
    body.outputs.clear();
    for (size_t i = 0; i < states; ++i) {
      if (i > 0 && !isNeeded(whole.inputs[i + 1].name)) continue;
      carried.push_back(i);
      body.outputs.push_back(whole.outputs[i]);
    }
  }

  /// Lowering it once more would move running statistics.
  bool hasEffects() const {
    bool found = false;
    forEachNode(body, [&](const NodeProto& node) { found |= node.is("BatchNormalization"); });
    return found;
  }

  GraphProto body;
  std::vector<size_t> carried;  ///< the place in the state of each output, the condition first
};

/// Runs nodes on their reference kernels, again and again, in memory of its own.
class Interpreter {
 public:
  Tensor& memoryOf(Value value) {
    return memory_.try_emplace(value, value.dtype(), value.sizes()).first->second;
  }
  void set(Value value, const void* contents) {
    Tensor& tensor = memoryOf(value);
    if (tensor.size() > 0) std::memmove(tensor.mutable_data(), contents, tensor.nbytes());
  }

  void append(const Node& node) {
    Step& step = steps_.emplace_back(Step{node.op().reference(node)});
    for (const Value x : node.inputs()) step.inputs.push_back(memoryOf(x).data());
    for (const Value y : node.outputs()) step.outputs.push_back(memoryOf(y).mutable_data());
    if (step.kernel.scratchBytes > 0) step.scratch = allocate(step.kernel.scratchBytes);
  }

  void run() {
    for (const Step& step : steps_) {
      step.kernel.run({step.inputs.data(), step.outputs.data(), step.scratch.get(), pool_});
    }
  }

 private:
  struct Step {
    Kernel kernel;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    std::shared_ptr<std::byte> scratch;
  };

  std::unordered_map<Value, Tensor> memory_;
  std::vector<Step> steps_;
  ThreadPool pool_{1};
};

/// Lowers `body` with no observer, which knows nothing of stand-ins.
Values lowerBlindly(const OnnxNode& node, const GraphProto& body, const Values& arguments) {
  struct Restore {
    Graph& graph;
    decltype(Graph::observer) observer;
    ~Restore() { graph.observer = std::move(observer); }
  } const restore{node.graph(), std::exchange(node.graph().observer, {})};
  return node.context().lowerBody(body, arguments);
}

bool runsPast(const OnnxNode& node, const Values& state, int64_t trip, int64_t limit,
              bool mayObserveReals) {
  Graph& graph = node.graph();
  const Decider decider(node.subgraph("body"), state.size());
  if (decider.hasEffects()) return false;
  const int64_t firstNew = graph.size();
  const Value counter = graph.standIn({DType::int64, {}});
  Values standIns = state;
  for (const size_t i : decider.carried) {
    if (isContainer(state[i])) return false;
    standIns[i] = graph.standIn(state[i].type());
  }
  const Values next =
      lowerBlindly(node, decider.body, tripArguments(decider.body, counter, standIns));

  const auto isOutside = [&](const Node& n) { return n.id() < firstNew || n.is(kConstant); };
  std::vector<const Node*> nodes = nodesBehind(next, isOutside);
  std::erase_if(nodes, [](const Node* n) { return n->is(kInput); });
  std::vector<std::pair<Value, Value>> given;  // a place, and what it starts as
  Values all = next;
  for (size_t i = 0; i < next.size(); ++i) {
    const size_t place = decider.carried[i];
    if (isContainer(next[i]) || next[i].type() != state[place].type()) return false;
    given.emplace_back(standIns[place], state[place]);
  }
  for (const Node* n : nodes) {
    if (n->op().reference == nullptr || n->is(kRandom) || !isStatic(n->dims())) return false;
    all.insert(all.end(), n->inputs().begin(), n->inputs().end());
  }
  int64_t elements = 0;
  for (const Value x : all) {
    if (!isStatic(x.shape()) || x.dtype() == DType::string) return false;
    elements += x.count();
    if (isOutside(x.node())) given.emplace_back(x, x);
  }
  const auto observesReals = [](const std::pair<Value, Value>& entry) {
    return entry.second.node().source() == Node::Source::data &&
           (isFloat(entry.second.dtype()) || entry.second.count() > 1);
  };
  if (elements > kMostElements || (!mayObserveReals && std::ranges::any_of(given, observesReals))) {
    return false;
  }

  Interpreter interpreter;
  for (const auto& [place, start] : given) interpreter.set(place, requireConstant(start).data());
  for (const Node* n : nodes) interpreter.append(*n);
  // A result may be another stand-in, so all are read before any is written.
  Values staged;
  for (const Value y : next) staged.push_back(graph.standIn(y.type()));
  for (; trip <= limit; ++trip) {
    if (*static_cast<const uint8_t*>(interpreter.memoryOf(standIns[0]).data()) == 0) return false;
    if (trip % 1024 == 0) pollInterrupt();
    interpreter.set(counter, &trip);
    interpreter.run();
    for (size_t i = 0; i < next.size(); ++i) {
      interpreter.set(staged[i], interpreter.memoryOf(next[i]).data());
    }
    for (size_t i = 0; i < next.size(); ++i) {
      interpreter.set(standIns[decider.carried[i]], interpreter.memoryOf(staged[i]).data());
    }
  }
  return true;
}

}  // namespace

Values tripArguments(const GraphProto& body, Value trip, Values state) {
  state.insert(state.begin(), trip);
  for (size_t i = 0; i < std::min<size_t>(2, body.inputs.size()); ++i) {
    if (body.inputs[i].has_rank)
      state[i] = reshape(state[i], Shape(body.inputs[i].shape.empty() ? 0 : 1, 1));
  }
  return state;
}

bool outlasts(const OnnxNode& node, const Values& state, int64_t trip, int64_t limit,
              bool mayObserveReals) {
  try {
    return runsPast(node, state, trip, limit, mayObserveReals);
  } catch (const NeedsFeed&) {
    return false;
  } catch (const Error&) {
    return false;  // the trip that fails will say so
  }
}

}  // namespace regrad::onnx
