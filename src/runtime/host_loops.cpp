#include "runtime/host_loops.hpp"

#include <cstring>

#include "base/interrupt.hpp"
#include "ops/ops.hpp"
#include "ops/scan.hpp"
#include "runtime/segments.hpp"

namespace regrad {
namespace {

bool needsHost(const Node& scan, const plan::Backend& backend) {
  return involves(scan, [&](const Node& node) {
    return node.is(ops::kHostCall) ||
           (&node != &scan && std::ranges::any_of(node.dims(), isFromData)) ||
           (node.is(ops::kScan) && ops::bodyOf(node).options.stops && !backend.hasKernel(node));
  });
}

}  // namespace

class HostLoops::Loop {
 public:
  Loop(Runtime& runtime, const ops::ScanBody& body) : body_(body) {
    Rewriter copy(graph_);
    for (int64_t i = 0; const Value parameter : body.parameters.all()) {
      Type type = parameter.type();
      for (Dim& dim : type.shape) {
        if (!dim.isStatic()) dim = Dim(copy(dim.value()));
      }
      copy.substitute(parameter, graph_.input({InputKey::Kind::observed, "", {i++}}, type));
    }
    segments_.emplace(runtime, plan::Computation{copy(body.results)});
  }

  /// The node's inputs, its dims as one tensor, and then the shape of each stack.
  std::vector<Tensor> run(const std::vector<Tensor>& operands) {
    const size_t states = body_.parameters.state.size(), inputs = body_.parameters.all().size();
    const auto dims = operands[inputs].values<int64_t>();
    std::map<std::string, int64_t> symbols;
    for (size_t i = 0; i < body_.sizes.size(); ++i)
      symbols[body_.sizes[i].node().text("name")] = dims[1 + i];
    std::vector<Tensor> results;
    for (size_t i = 0; i < body_.results.size(); ++i) {
      if (i < states) {
        results.push_back(Tensor::copy_of(operands[i]));
      } else {
        const auto shape = operands[inputs + 1 + i - states].values<int64_t>();
        results.emplace_back(body_.results[i].dtype(), Ints(shape.begin(), shape.end()));
      }
    }
    const Feed none;
    Arguments arguments{none, symbols, {operands.begin(), operands.begin() + inputs}};
    for (int64_t t = 0; t < dims[0] && (!body_.options.stops || results[0].item<bool>()); ++t) {
      pollInterrupt();
      std::copy_n(results.begin(), states, arguments.observed.begin());
      for (size_t i = states; i < states + body_.parameters.walked.size(); ++i)
        arguments.observed[i] = rowOfStack(operands[i], t);
      const std::vector<Tensor> made = segments_.value().run(arguments).leaves;
      std::copy_n(made.begin(), states, results.begin());
      for (size_t i = states; i < made.size(); ++i) {
        const Tensor row = rowOfStack(results[i], t);
        require(row.shape() == made[i].shape(), "its trips collect tensors of different shapes");
        if (row.size() > 0)
          std::memcpy(const_cast<void*>(row.data()), made[i].data(), row.nbytes());
      }
    }
    return results;
  }

 private:
  const ops::ScanBody& body_;
  Graph graph_;
  std::optional<Segments> segments_;
};

Values HostLoops::replace(Runtime& runtime, const Values& values, const Values& given) {
  const auto rule = [&](const Node& node) -> Replacement {
    if (!node.is(ops::kScan) || !needsHost(node, *runtime.backend)) return std::nullopt;
    Graph& graph = node.graph();
    Values operands = node.inputs();
    operands.push_back(ops::tensorOf(graph, node.dims()));
    std::vector<ops::HostResult> results;
    for (const auto& [dtype, shape] : node.types()) {
      if (results.size() >= ops::bodyOf(node).parameters.state.size())
        operands.push_back(ops::tensorOf(graph, shape));
      results.push_back({dtype, {shape.begin(), shape.end()}});
    }
    // A call that read no data would be made at once.
    operands.push_back(
        graph.input({InputKey::Kind::state, Runtime::kRandomKey}, {DType::int64, {2}}));
    Loop* loop = loops_.emplace_back(std::make_shared<Loop>(runtime, ops::bodyOf(node))).get();
    return ops::hostCall("loop", operands, results,
                         [loop](const std::vector<Tensor>& tensors) { return loop->run(tensors); });
  };
  const auto isLoop = [](const Node* node) { return node->is(ops::kScan); };
  if (std::ranges::none_of(nodesBehind(values), isLoop)) return values;
  Rewriter rewriter(values[0].graph(), rule);
  ops::keepAsTheyAre(rewriter, given);
  return rewriter(values);
}

}  // namespace regrad
