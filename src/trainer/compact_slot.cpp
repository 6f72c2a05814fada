#include "trainer/compact_slot.hpp"

#include "base/digest.hpp"
#include "ops/compact.hpp"
#include "ops/sources.hpp"
#include "runtime/traced_function.hpp"

namespace regrad {
namespace {

/// With the CPU's kernels, whatever the session's device is.
Tensors computedOnCpu(const Feed& feed, const TracedFunction::Body& body) {
  Runtime cpu("cpu", 1, Patterns());
  FeedRules rules;
  for (const auto& [name, tensor] : feed)
    rules.required.push_back(
        {name, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}});
  return TracedFunction(cpu, rules, body).run(feed).results;
}

}  // namespace

std::vector<std::string> CompactSlot::keys() const {
  if (partsOf(format) == 1) return {key};
  return {key, "exponents:" + key};
}

uint32_t CompactSlot::stream() const { return static_cast<uint32_t>(Digest().text(key).value()); }

void CompactSlot::addTo(Runtime& runtime, const Ints& shape) const {
  const bool isBytes = format != Compact::bfloat16;
  runtime.state[key] = runtime.zeros(isBytes ? DType::uint8 : DType::bfloat16, shape);
  if (isBytes)
    runtime.state[keys()[1]] =
        runtime.zeros(DType::uint8, {ceilDiv(product(shape), kCompactBlock)});
}

Tensor CompactSlot::read(const Runtime& runtime) const {
  Feed feed;
  for (const std::string& part : keys()) feed[part] = runtime.state.at(part);
  const auto body = [this](TraceContext& context) {
    Values parts;
    for (const std::string& part : keys()) parts.push_back(context.feed.at(part));
    Outputs outputs;
    outputs.add(key, ops::decompress(parts, format));
    return outputs;
  };
  return computedOnCpu(feed, body).at(key);
}

Tensors CompactSlot::partsFor(const TensorView& values) const {
  const auto body = [this](TraceContext& context) {
    const Values parts = ops::compress(context.feed.at(key), format,
                                       ops::full(context.graph, {1}, stream(), DType::int64));
    Outputs outputs;
    for (size_t i = 0; const std::string& part : keys()) outputs.add(part, parts[i++]);
    return outputs;
  };
  return computedOnCpu({{key, values}}, body);
}

}  // namespace regrad
