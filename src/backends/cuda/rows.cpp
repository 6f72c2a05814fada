#include "backends/cuda/rows.hpp"

#include "backends/cuda/fused.hpp"
#include "backends/cuda/pass_writer.hpp"
#include "backends/cuda/primitives.hpp"
#include "backends/cuda/stream_assignment.hpp"
#include "ops/ops.hpp"
#include "plan/views.hpp"

namespace regrad::backends::cuda {
namespace {

using namespace ops;
using plan::Step;

struct RowCall {
  explicit RowCall(const Step& step) {
    const Node& node = *step.nodes[0];
    const Array x = step.inputs[node.is(kCrossEntropyGrad) ? 1 : 0];
    length = x.sizes.back();
    const int64_t rows = x.count() / length;
    // A warp folds with no barrier.
    lanes = lanesFor(rows, length > kWarp * kWarp ? length : std::min(length, 8 * kWarp), false);
    threads = rows * lanes;
    const int64_t widest = bytesOf(x.dtype) == 2 ? 2 * kPack : kPack;
    const auto isAskew = [&](const Array& at) {
      return at.sizes == x.sizes && !at.hasPacks(widest);
    };
    const bool fits =
        std::ranges::none_of(step.inputs, isAskew) && std::ranges::none_of(step.outputs, isAskew);
    function = fmt::format("{}<{}>", node.op().name, fits ? widest : 1);
    arguments = operandsOf(step, {{"Rows", {rows, length, lanes}}});
    if (node.has("epsilon")) {
      arguments.insert(arguments.end(),
                       {Argument::real(node.real("epsilon")), node.integer("centre")});
    } else if (node.is(kCrossEntropy) || node.is(kCrossEntropyGrad)) {
      arguments.emplace_back(node.has("classes") ? node.integer("classes") : length);
    }
  }

  std::string function;
  std::vector<Argument> arguments;
  int64_t length, lanes, threads;
};

/// A longer row would not stay in a block's cache.
bool isShortNorm(const Step& step) {
  constexpr int64_t kMostRowBytes = 64 << 10;
  if (step.kind != Step::Kind::node) return false;
  const Node& node = *step.nodes[0];
  return (node.is(kNormalize) || node.is(kNormalizeGrad)) && ruleFor(node) != nullptr &&
         bytesOf(node.dtype(), node.shape().back().get()) <= kMostRowBytes;
}

bool isPassOver(const Step& step, const Step& norm) {
  const auto fits = [&](const plan::Placed& output) {
    return !output.value.is(kSum) && output.value.shape() == norm.nodes[0]->shape();
  };
  return step.kind == Step::Kind::fused && std::ranges::all_of(step.outputs, fits);
}

/// Whether no block touches in one step what another block writes in the other. Steps may share
/// memory also because the later one reuses it.
bool keepToTheirRows(const Step& early, const Step& late,
                     const std::vector<plan::Buffer>& buffers) {
  const auto clash = [&](const plan::Places& written, const plan::Places& used) {
    for (const plan::Placed& a : written) {
      for (const plan::Placed& b : used) {
        const Access one = accessTo(buffers[a.buffer], true),
                     other = accessTo(buffers[b.buffer], true);
        if (one.space != other.space || one.end <= other.begin || other.end <= one.begin) continue;
        if (one.begin != other.begin || a.value.type() != b.value.type() || b.layout.offset != 0 ||
            !plan::isDense(b.value.sizes(), b.layout.strides)) {
          return true;
        }
      }
    }
    return false;
  };
  return !clash(early.outputs, late.inputs) && !clash(early.outputs, late.outputs) &&
         !clash(late.outputs, early.inputs);
}

/// Statements with which each block does its own rows of a fused step.
std::string passOverRows(Work& work, const Step& step, const RowCall& rows,
                         std::vector<Argument>& arguments) {
  PassWriter writer(passOf(work, step, std::move(arguments)));
  PassWriter::Axes axes = writer.merged(sequence(0, step.outputs[0].value.rank()));
  const int64_t width = rows.length % kPack == 0 && writer.pack(axes, kPack) ? kPack : 1;
  std::string body = fmt::format("const I share = {}, first = I(blockIdx.x) * share;\n",
                                 writer.index(kBlock / rows.lanes * rows.length / width));
  body += fmt::format("const I end = op_min<I>(first + share, {});\n",
                      writer.index(PassWriter::countOf(axes)));
  body += "for (I i = first + threadIdx.x; i < end; i += kBlock) {\n" + writer.locate("i", axes);
  body += writer.visit() + "}\n";
  arguments = writer.takeArguments();
  return writer.block(body);
}

}  // namespace

void addRows(Work& work, const Step& step) {
  const RowCall call(step);
  work.call(call.function, "rows", call.arguments, call.threads);
}

size_t countStepsOfNorm(std::span<const Step> steps, const std::vector<plan::Buffer>& buffers) {
  const size_t norm = isShortNorm(steps[0]) ? 0 : 1;
  if (norm >= steps.size() || !isShortNorm(steps[norm])) return 0;
  size_t count = 0;
  for (; count < std::min(steps.size(), norm + 2); ++count) {
    const auto isSafe = [&](const Step& early) {
      return keepToTheirRows(early, steps[count], buffers);
    };
    if (count != norm && !isPassOver(steps[count], steps[norm])) break;
    if (!std::ranges::all_of(steps.first(count), isSafe)) break;
  }
  return count > 1 ? count : 0;
}

void addStepsOfNorm(Work& work, std::span<const Step> steps) {
  const Step& norm = *std::ranges::find_if(steps, isShortNorm);
  const RowCall call(norm);
  std::vector<Argument> arguments = call.arguments;
  std::string body;
  for (const Step& step : steps) {
    if (!body.empty()) body += "__syncthreads();\n";
    body += &step == &norm ? statementCalling(call.function, call.arguments)
                           : passOverRows(work, step, call, arguments);
  }
  work.launch(fmt::format("fused_{}", norm.nodes[0]->op().name), "rows", body, std::move(arguments),
              call.threads);
}

}  // namespace regrad::backends::cuda
