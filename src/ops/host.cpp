#include "ops/host.hpp"

#include <algorithm>
#include <cstring>

#include "ir/rewriter.hpp"
#include "ops/batch.hpp"
#include "ops/dims.hpp"

namespace regrad::ops {
namespace {

constexpr int64_t kOpen = -1, kSymbolic = -2;

struct Callee : Payload {
  struct Expected {
    DType dtype;
    Ints shape;  ///< sizes, kOpen or kSymbolic
  };

  std::vector<Tensor> call(const std::string& name, const std::vector<Tensor>& operands) const {
    std::vector<Tensor> results = function(operands);
    require(results.size() == expected.size(), "{} gave {} results, not {}", name, results.size(),
            expected.size());
    const auto fits = [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; };
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [dtype, shape] = expected[i];
      if (results[i].dtype() == dtype && std::ranges::equal(results[i].shape(), shape, fits))
        continue;
      fail("result {} of {} is {}{}, but {}{} is expected", i, name, dtype_name(results[i].dtype()),
           toString(results[i].shape()), dtype_name(dtype), toString(shape));
    }
    return results;
  }

  HostFunction function;
  std::vector<Expected> expected;
};

Types inferCall(const Node& node) {
  size_t count = 0;
  for (const Callee::Expected& result : node.payload<Callee>("function").expected) {
    count += 1 + std::ranges::count(result.shape, kOpen);
  }
  return Types(count, {DType::int64, {}});
}

/// Plans are cut only at what depends on data, so a call on constants and sizes is made at once.
std::optional<Values> callNow(const Callee& callee, const std::string& name,
                              const Values& operands) {
  Graph& graph = operands.at(0).graph();
  const auto isData = [](Value x) { return x.node().source() == Node::Source::data; };
  if (std::ranges::any_of(operands, isData)) return std::nullopt;
  std::vector<Tensor> tensors;
  try {
    for (const Value operand : operands) tensors.push_back(requireConstant(operand));
  } catch (const NeedsFeed&) {
    // An observer that has no answer belongs to a graph that is never run.
    if (graph.observer) return std::nullopt;
    throw;
  }
  Values results;
  for (const Tensor& result : callee.call(name, tensors)) results.push_back(graph.constant(result));
  return results;
}

Tensor memberOf(const Tensor& stack, int64_t i) {
  const Ints shape(stack.shape().begin() + 1, stack.shape().end());
  const auto* start = static_cast<const char*>(stack.data());
  return Tensor::copy_of(
      {stack.dtype(), start + i * bytesOf(stack.dtype(), product(shape)), shape});
}

/// Calls the function for each member. The operands are stacks, and so are the results.
std::vector<Tensor> callEach(const Callee& callee, const std::string& name,
                             const std::vector<Tensor>& stacks) {
  const int64_t size = stacks[0].shape()[0];
  require(size > 0, "{} cannot run on an empty batch", name);
  std::vector<Tensor> results;
  for (int64_t member = 0; member < size; ++member) {
    std::vector<Tensor> operands;
    operands.reserve(stacks.size());
    for (const Tensor& stack : stacks) operands.push_back(memberOf(stack, member));
    for (size_t i = 0; const Tensor& result : callee.call(name, operands)) {
      Ints shape = result.shape();
      shape.insert(shape.begin(), size);
      if (member == 0) results.emplace_back(result.dtype(), shape);
      require(results[i].shape() == shape, "the results of {} differ in shape", name);
      auto* place = static_cast<char*>(results[i++].mutable_data()) + member * result.nbytes();
      if (result.size() > 0) std::memcpy(place, result.data(), result.nbytes());
    }
  }
  return results;
}

Values batchCall(const Node& node, const Batch& batch) {
  const Callee& single = node.payload<Callee>("function");
  const std::string& name = node.text("name");
  const auto callee = std::make_shared<Callee>(single);
  for (auto& [dtype, shape] : callee->expected) {
    require(dtype != DType::string && !contains(shape, kOpen),
            "{} cannot be batched: the size of its result depends on the data", name);
    shape.insert(shape.begin(), kSymbolic);
  }
  callee->function = [=](const std::vector<Tensor>& stacks) {
    return callEach(single, name, stacks);
  };
  const Values stacks = Lifted(node, batch, false).wholes();
  if (std::optional<Values> known = callNow(*callee, name, stacks)) return std::move(*known);
  return node.graph().add(kHostCall, stacks, {{"name", name}, {"function", callee}});
}

/// A call that was made at once gave constants in place of handles.
Values batchResult(const Node& node, const Batch& batch) {
  if (!batch.members[0].is(kHostCall)) return batch.members;
  return {make(kHostResult, batch.members, node.attributes(), joined({batch.size}, node.dims()))};
}

}  // namespace

const Primitive kHostCall = {.name = "host_call", .infer = inferCall, .batch = batchCall};

const Primitive kHostResult = {
    .name = "host_result",
    .infer = [](const Node& node) { return Types{{node.get<DType>("dtype"), node.dims()}}; },
    .batch = batchResult,
};

Values hostCall(const std::string& name, const Values& operands,
                const std::vector<HostResult>& results, HostFunction function) {
  const auto callee = std::make_shared<Callee>();
  callee->function = std::move(function);
  for (const HostResult& result : results) {
    Ints& shape = callee->expected.emplace_back(Callee::Expected{result.dtype, {}}).shape;
    for (const std::optional<Dim>& dim : result.shape) {
      shape.push_back(!dim ? kOpen : dim->isStatic() ? dim->get() : kSymbolic);
    }
  }
  if (std::optional<Values> known = callNow(*callee, name, operands)) return std::move(*known);
  Graph& graph = operands[0].graph();
  Values values;
  const Values made = graph.add(kHostCall, operands, {{"name", name}, {"function", callee}});
  auto next = made.begin();
  for (const HostResult& result : results) {
    const Value handle = *next++;
    Shape shape;
    for (const std::optional<Dim>& dim : result.shape) shape.push_back(dim ? *dim : Dim(*next++));
    values.push_back(make(kHostResult, {handle}, {{"dtype", result.dtype}}, shape));
  }
  return values;
}

std::vector<Tensor> runHostCall(const Node& call, const std::vector<Tensor>& operands) {
  const auto& callee = call.payload<Callee>("function");
  std::vector<Tensor> outputs;
  for (size_t i = 0; const Tensor& result : callee.call(call.text("name"), operands)) {
    outputs.push_back(result);
    for (size_t axis = 0; const int64_t size : callee.expected[i++].shape) {
      if (size == kOpen) outputs.push_back(Tensor::copy_of({&result.shape()[axis], {}}));
      ++axis;
    }
  }
  return outputs;
}

}  // namespace regrad::ops
