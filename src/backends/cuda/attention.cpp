#include "backends/cuda/attention.hpp"

#include "backends/cuda/cudnn_attention.hpp"
#include "backends/cuda/passes.hpp"

namespace regrad::backends::cuda {
namespace {

/// cuDNN moves 16 bytes at a time. The widest head is as in device/attention.cuh.
constexpr int64_t kHeadStep = 8, kWidestHead = 128;

/// Why cuDNN does not fuse the node, or nothing. It does not itself refuse all that cudnn-frontend
/// keeps from it.
std::string obstacleTo(Context& context, const Node& node) {
  const AttentionForm form(node);
  for (const Array& x : form.heads) {
    if (x.sizes[3] % kHeadStep != 0 || x.sizes[3] > kWidestHead)
      return fmt::format("whose head size, {}, is not a multiple of 8 up to 128", x.sizes[3]);
    if (x.count() > INT32_MAX) return "of 2^31 elements or more";
  }
  if ((form.hasDropout && product(form.scores) > INT32_MAX) ||
      (form.mask && form.mask->count() > INT32_MAX)) {
    return "whose mask has 2^31 elements or more";
  }
  const int capability = context.gpu.capability();
  if (capability < 80 || (form.hasDropout && capability >= 100))
    return form.hasDropout ? "with dropout on this GPU" : "on this GPU";
  if (form.hasDropout) {
    Ints drawn = sizesOf(node.dims());
    for (const size_t axis : {2, 3}) drawn[axis] = drawn[axis] > 1 ? form.scores[axis] : 1;
    if (drawn != form.scores) return "whose weights share random numbers";
  }
  if (versionBy(Cudnn::get().property) < 91002) return "correctly before its version 9.10.2";
  return attentionGraph(context, form) ? "" : "of these sizes";
}

Array alignedForCudnn(Work& work, const Array& array) {
  if (array.alignment() >= 16) return array;
  Array copy = work.scratch(array.dtype, array.sizes);
  addCopy(work, copy, array);
  return copy;
}

// cuDNN could draw the numbers, but not those that the CPU and the plain kernels do. The gradient
// draws them again, so that only one layer's are in memory at a time.
Array addDropoutMask(Work& work, const plan::Step& step, const Ints& scores) {
  const Node& node = *step.nodes[0];
  const Ints drawn = sizesOf(node.dims());
  Array kept = work.scratch(node.dtype(), scores);
  work.call("dropout_mask", "attention",
            {Argument::reading(step.inputs.end()[-2]), Argument::reading(step.inputs.back()),
             Argument::writing(kept), node.integer("stream"), scores[0] * scores[1], drawn[2],
             drawn[3], scores[2], scores[3]},
            kept.count() / 4);
  return kept;
}

/// `arrays` are those of attentionGraph, without the two that are optional.
void addPlainAttention(Work& work, const AttentionForm& form, const std::vector<Array>& arrays,
                       const std::optional<Array>& kept) {
  std::vector<Argument> arguments;
  for (const Array& array : arrays) {
    const bool isResult = arguments.size() >= (form.isGradient ? 6 : 3);
    arguments.push_back(isResult ? Argument::writing(array) : Argument::reading(array));
  }
  for (const std::optional<Array>& array : {form.mask, kept})
    arguments.push_back(array ? Argument::reading(*array) : Argument(arguments[0].type, {0}));
  Ints sizes = form.scores;
  sizes.insert(sizes.end(), {arrays[0].sizes[3], form.y[3], form.isCausal});
  for (const Array& x : form.heads)
    sizes.insert(sizes.end(), {x.strides[0], x.strides[2], x.strides[1]});
  const Ints steps = form.mask ? broadcastStrides(form.mask->sizes) : Ints(3, 0);
  sizes.insert(sizes.end(), steps.begin(), steps.begin() + 3);
  arguments.insert(
      arguments.end(),
      {{"AttentionSizes", sizes}, Argument::real(form.scale), Argument::real(form.factor)});
  const int64_t queries = product(form.rows), keys = queries / sizes[2] * sizes[3];
  if (!form.isGradient) return work.call("tiled_attention", "attention", arguments, queries);
  work.call("tiled_attention_grad<false>", "attention", arguments, queries);
  work.call("tiled_attention_grad<true>", "attention", arguments, keys);
}

}  // namespace

bool hasFusedAttention(Context& context, const Node& node) {
  const std::string obstacle = obstacleTo(context, node);
  if (obstacle.empty()) return true;
  context.warnings.insert(fmt::format(
      "cuDNN does not fuse attention {}, so its weights are stored, which is slower and takes "
      "memory quadratic in the length",
      obstacle));
  return false;
}

bool readsHeads(const Node& node, size_t input, const ops::Layout& layout) {
  if (input > 2) return false;
  const Ints& sizes = node.input(input).sizes();
  const ops::Strides& strides = layout.strides;
  return strides[3] == 1 && (sizes[2] == 1 || strides[2] == sizes[3]) &&
         strides[1] >= sizes[2] * sizes[3] && strides[1] % kHeadStep == 0 &&
         (sizes[0] == 1 || strides[0] == sizes[1] * strides[1]) &&
         sizes[0] * sizes[1] * strides[1] <= INT32_MAX;
}

void addAttention(Work& work, const plan::Step& step) {
  AttentionForm form(*step.nodes[0]);
  for (const size_t i : {0, 1, 2}) {
    Array& x = form.heads[i] = alignedForCudnn(work, step.inputs[i]);
    x.strides = {x.sizes[1] * x.strides[1], x.strides[1], x.sizes[3], 1};  // also on axes of size 1
  }
  std::vector<Array> arrays = form.heads;
  for (size_t i = 4; form.isGradient && i < 7; ++i)
    arrays.push_back(alignedForCudnn(work, step.inputs[i]));
  arrays.insert(arrays.end(), step.outputs.begin(), step.outputs.end());
  if (form.mask) form.mask = alignedForCudnn(work, step.inputs[3]);
  std::optional<Array> kept;
  if (form.hasDropout) kept = addDropoutMask(work, step, form.scores);

  const auto plain = [&](Work& into) { addPlainAttention(into, form, arrays, kept); };
  const std::shared_ptr<const CudnnGraph> graph = attentionGraph(work.context(), form);
  if (!graph) {
    work.context().warnOfFallback("cuDNN has no kernel for the strides of an attention");
    return plain(work);
  }
  std::vector<Address> addresses(arrays.size());
  std::ranges::transform(arrays, addresses.begin(), &Array::at);
  for (const std::optional<Array>& array : {form.mask, kept}) {
    if (array) addresses.push_back(array->at);
  }
  const Address workspace = work.scratch(DType::uint8, {graph->workspaceBytes()}).at;
  work.tryLibrary(
      "cuDNN", [=](const Frame& frame) { return graph->run(frame, addresses, workspace); }, plain);
}

}  // namespace regrad::backends::cuda
