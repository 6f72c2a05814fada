#include "backends/cuda/lines.hpp"

#include "backends/cuda/passes.hpp"
#include "ops/indexing.hpp"
#include "plan/views.hpp"

namespace regrad::backends::cuda {
namespace {

using namespace ops;
using plan::Step;

struct Lines {
  explicit Lines(const Node& node) {
    const Ints& sizes = node.input(0).sizes();
    const int64_t axis = node.integer("axis");
    outer = product(std::span(sizes).first(axis));
    length = sizes[axis];
    inner = product(std::span(sizes).subspan(axis + 1));
  }

  int64_t count() const { return outer * inner; }
  int64_t lanes() const { return lanesFor(count(), length, inner > 1); }
  operator Argument() const { return {"Lines", {outer, length, inner}}; }

  int64_t outer, length, inner;
};

/// device/lines.cuh's Picks. Neighbouring axes merge unless the indices stretch over just one.
Argument picksOf(const Node& node) {
  const Ints &shape = node.input(0).sizes(), &own = node.input(1).sizes();
  const Ints steps = broadcastStrides(own);
  const int64_t axis = node.integer("axis");
  Ints sizes, strides;
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    if (i == axis || shape[i] == 1) continue;
    if (sizes.empty() || strides.back() != steps[i] * shape[i]) {
      sizes.push_back(1);
      strides.push_back(0);
    }
    sizes.back() *= shape[i];
    strides.back() = steps[i];
  }
  if (sizes.empty()) sizes = {1}, strides = {0};
  Ints words = {own[axis], steps[axis]};
  for (const Ints& list : {sizes, strides}) words.insert(words.end(), list.begin(), list.end());
  return {fmt::format("Picks<{}>", sizes.size()), words};
}

// The gradient of a lookup has the same indices, and so an update need not be waited for.
std::array<Argument, 2> assertIndex(Work& work, const Node& node) {
  const int64_t size = Lines(node).length;
  DeviceAssert check{node.origin(), [size](uint64_t index) {
                       return fmt::format("index {} is out of range for an axis of size {}",
                                          static_cast<int64_t>(index), size);
                     }};
  Value indices = node.input(1);
  while (indices.is(kReshape) || indices.is(kBroadcast)) indices = indices.operand(0);
  if (node.output().count() > 0) check.indices = {indices, size};
  return work.addAssert(std::move(check));
}

/// kPack where an index picks whole packs of `moved`, and else 1.
int64_t packFor(const Node& node, const Array& moved) {
  const int64_t last = node.output().rank() - 1;
  return node.integer("axis") < last && node.input(1).dim(last) == 1 && moved.hasPacks() ? kPack
                                                                                         : 1;
}

}  // namespace

void addArgMax(Work& work, const Step& step) {
  const Node& node = *step.nodes[0];
  const Lines lines(node);
  work.call("arg_max", "lines",
            operandsOf(step, {lines, lines.lanes(), node.integer("least"), node.integer("last")}),
            lines.count() * lines.lanes());
}

void addCumSum(Work& work, const Step& step) {
  const Node& node = *step.nodes[0];
  const Lines lines(node);
  work.call(
      "cum_sum", "lines",
      operandsOf(step, {lines, lines.lanes(), node.integer("exclusive"), node.integer("reversed")}),
      lines.count() * lines.lanes());
}

void addArgSort(Work& work, const Step& step) {
  const Lines lines(*step.nodes[0]);
  const Ints& sizes = step.nodes[0]->input(0).sizes();
  Array to = work.scratch(DType::int64, sizes), from = work.scratch(DType::int64, sizes);
  const int64_t last = std::max<int64_t>(powerOfTwo(lines.length, INT64_MAX / 2) / 2, 1);
  for (int64_t run = 1; run <= last; run *= 2, std::swap(to, from)) {
    const int64_t kept = run == last ? step.nodes[0]->dims()[0].get() : lines.length;
    if (run == last) to = step.outputs[0];
    work.call("arg_sort", "lines",
              {Argument::reading(step.inputs[0]), Argument::reading(from), Argument::writing(to),
               lines, run, kept, step.nodes[0]->integer("descending")},
              product(sizes));
  }
}

void addGather(Work& work, const Step& step) {
  const Node& node = *step.nodes[0];
  Array x = step.inputs[0], y = step.outputs[0];
  x.dtype = y.dtype = bitsLike(x.dtype);
  const auto [fault, code] = assertIndex(work, node);
  const int64_t pack = packFor(node, x);
  work.call(fmt::format("gather<{}>", pack), "lines",
            {Argument::reading(x), Argument::reading(step.inputs[1]), Argument::writing(y),
             Lines(node), picksOf(node), fault, code},
            y.count() / pack);
}

void addScatter(Work& work, const Step& step) {
  // Every part reads all of the indices, so more threads than fill the GPU once only add work.
  constexpr int64_t kThreads = 1 << 16;
  // Ranking compares each index with every other.
  constexpr int64_t kMostRanked = 1 << 15;
  constexpr std::array kNames = {"", "add", "mul", "min", "max"};  // in the order of Combine
  const Node& node = *step.nodes[0];
  const Array x = step.inputs[0], y = step.outputs[0];
  if (plan::isDense(x.sizes, x.strides)) {
    work.copyBytes(y.at, x.at, bytesOf(y.dtype, y.count()));
  } else {
    addCopy(work, y, x);
  }
  if (Array(step.inputs[2]).count() == 0) return;
  const Lines lines(node);
  const std::string_view type = typeName(node.dtype());
  const std::string combined = combineOf(node) == Combine::replace
                                   ? "a"
                                   : fmt::format("as<{}>(op_{}(wide(a), wide(b)))", type,
                                                 kNames.at(node.integer("combine")));
  const auto [fault, code] = assertIndex(work, node);
  const std::string combine = fmt::format("[]({0} a, {0} b) {{ return {1}; }}", type, combined);
  const Array indices = step.inputs[1], updates = step.inputs[2];
  const int64_t picks = indices.sizes[node.integer("axis")];
  if (indices.count() == picks && picks <= kMostRanked) {
    const Array order = work.scratch(DType::int32, {picks}),
                runs = work.scratch(DType::int32, {picks});
    const int64_t lanes = lanesFor(picks, std::min(picks, 8 * kWarp), false),
                  pack = packFor(node, updates);
    work.call("rank_picks", "lines",
              {Argument::reading(indices), Argument::writing(order), Argument::writing(runs), picks,
               lines.length, lanes, fault, code},
              picks * lanes);
    return work.launch(
        "scatter_rows", "lines",
        fmt::format("scatter_rows<{}>(a0, a1, a2, a3, a4, a5, a6, {});\n", pack, combine),
        {Argument::reading(indices), Argument::reading(order), Argument::reading(runs),
         Argument::reading(updates), Argument::writing(y), lines, picks},
        updates.count() / pack);
  }
  const int64_t parts =
      powerOfTwo(std::min({kThreads / lines.count(), lines.length, picks}), kThreads);
  work.launch("scatter", "lines",
              fmt::format("scatter(a0, a1, a2, a3, a4, a5, a6, a7, {});\n", combine),
              {Argument::reading(indices), Argument::reading(updates), Argument::writing(y), lines,
               picksOf(node), parts, fault, code},
              lines.count() * parts);
}

}  // namespace regrad::backends::cuda
