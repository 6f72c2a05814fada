#include "backends/cuda/convolution.hpp"

#include <fmt/format.h>

#include "backends/cuda/cudnn_convolution.hpp"
#include "backends/cuda/folds.hpp"
#include "backends/cuda/matmul.hpp"
#include "backends/cuda/windows.hpp"
#include "kernels/conv/winograd_transforms.hpp"
#include "ops/windows.hpp"

namespace regrad::backends::cuda {
namespace {

/// A step as its three tensors, of which it makes one.
struct Problem : ConvShape {
  explicit Problem(const plan::Step& step)
      : ConvShape(ops::convShapeOf(*step.nodes[0])),
        makesX(step.nodes[0]->is(ops::kConvInputGrad)),
        makesY(step.nodes[0]->is(ops::kConv)),
        x(makesX ? step.outputs[0] : step.inputs[0]),
        y(makesY ? step.outputs[0] : step.inputs[makesX ? 0 : 1]),
        filter(makesX || makesY ? step.inputs[1] : step.outputs[0]) {}

  /// The same task for matrices, of which `rows` times `weights` is `results`.
  void addProductOf(Work& work, const Array& rows, const Array& weights,
                    const Array& results) const {
    if (makesY) return addProduct(work, rows, weights, results);
    if (makesX) return addProduct(work, results, weights.transposed(), rows);
    addProduct(work, rows.transposed(), results, weights);
  }

  int64_t pixels() const { return batch * product(window.output); }

  bool makesX, makesY;
  Array x, y, filter;
};

void addGenerated(Work& work, const plan::Step& step) {
  const Node& node = *step.nodes[0];
  const ConvShape s = ops::convShapeOf(node);
  const Array result = step.outputs[0];
  const int64_t channels = result.sizes.back(), rows = result.count() / channels;
  work.call(node.op().name, "convolutions",
            {Argument::reading(step.inputs[0]), Argument::reading(step.inputs[1]),
             Argument::writing(result),
             endingInWindow("Convolution",
                            {s.batch, s.groups, s.inChannels / s.groups, s.outChannels / s.groups},
                            s.window)},
            s.groups * ceilDiv(rows, kTile) * ceilDiv(channels / s.groups, kTile) * kBlock);
}

void addDepthwise(Work& work, const plan::Step& step, const Problem& p) {
  const int64_t pack = packOf(step);
  if (p.makesX || p.makesY) {
    return addStencil(work, fmt::format("depthwise<{}, {}>", pack, p.makesX), "depthwise",
                      operandsOf(step, {}), step.outputs[0], pack, p.window);
  }
  constexpr int64_t kLongestStretch = 32;
  const int64_t width = withRank(p.window, 1).output.back(),
                across = ceilDiv(width, kLongestStretch);
  const int64_t stretches = p.pixels() / width * across, lanes = powerOfTwo(stretches, kWarp);
  const DType wide = p.x.dtype == DType::float64 ? DType::float64 : DType::float32;
  const Array parts = work.scratch(wide, {ceilDiv(stretches, lanes), p.filter.count()});
  work.call(
      fmt::format("depthwise_filter_grad<{}>", pack), "depthwise",
      {Argument::reading(p.x), Argument::reading(p.y), Argument::writing(parts), parts.count(),
       p.groups, endingInWindow("Window", {}, p.window), stretches, ceilDiv(width, across), lanes},
      parts.count() / pack * lanes);
  addFoldingPass(work, {"fold_parts", parts.sizes, {parts}}, {0}, Scalar::add, {{p.filter, "x0"}});
}

void addPointwise(Work& work, const Problem& p) {
  p.addProductOf(work, p.x.as({p.pixels(), p.inChannels}),
                 p.filter.as({p.inChannels, p.outChannels}), p.y.as({p.pixels(), p.outChannels}));
}

/// An image, and its planes of device/winograd.cuh.
class Planes {
 public:
  /// `squares` is their number down and across, and `corner` the start of the first.
  Planes(Work& work, const auto& matrix, Array image, const Ints& squares, const Ints& corner)
      : planes(
            work.scratch(DType::float32, {36, image.sizes[0] * product(squares), image.sizes[3]})),
        work_(work),
        side_(matrix[0].size()),
        image_(std::move(image)),
        words_(image_.sizes) {
    for (const auto& row : matrix) matrix_ += fmt::format("{:a}, ", fmt::join(row, ", "));
    for (const Ints& list : {squares, corner})
      words_.insert(words_.end(), list.begin(), list.end());
  }

  void fill() const { call("to_planes", image_, planes); }
  void deliver() const { call("from_planes", planes, image_); }

  Array planes;

 private:
  void call(std::string_view function, const Array& from, const Array& to) const {
    const std::string body = fmt::format(
        "struct M {{ static float at(int i, int j) {{\n"
        "constexpr float m[6][{0}] = {{{1}}};\nreturn m[i][j]; }} }};\n{2}<M, {0}>(a0, a1, a2);\n",
        side_, matrix_, function);
    work_.launch(function, "winograd", body,
                 {Argument::reading(from), Argument::writing(to), {"Squares", words_}},
                 planes.count() / 36);
  }

  Work& work_;
  size_t side_;
  std::string matrix_;
  Array image_;
  Ints words_;
};

/// Tensor cores outrun the transforms, and so does a direct product with few channels or with
/// squares that are mostly empty.
bool gainsByWinograd(const Problem& p, bool tf32) {
  constexpr int64_t kFewestChannels = 16;
  const Ints& size = p.window.output;
  return p.x.dtype == DType::float32 && !tf32 &&
         std::min(p.inChannels, p.outChannels) >= kFewestChannels &&
         roundUp(size[0], 4) * roundUp(size[1], 4) <= 2 * product(size);
}

// The gradient of the input is a convolution of that of the result, by the flipped filter.
void addWinograd(Work& work, const Problem& p) {
  using namespace kernels::convolution;
  const Array &from = p.makesX ? p.y : p.x, &to = p.makesX ? p.x : p.y;
  const Ints squares = {ceilDiv(to.sizes[1], 4), ceilDiv(to.sizes[2], 4)};
  Ints corner = p.window.padBefore;
  for (int64_t& pad : corner) pad = p.makesX ? pad - 2 : -pad;
  const Planes in(work, kBt, from, squares, corner), out(work, kA, to, squares, {0, 0});
  auto g = kG;
  if (p.makesX) std::ranges::for_each(g, std::ranges::reverse);
  const Planes taps(work, g, p.filter.as({1, 3, 3, p.inChannels * p.outChannels}), {1, 1}, {0, 0});
  const bool makesFilter = !p.makesX && !p.makesY;
  in.fill();
  (makesFilter ? out : taps).fill();
  p.addProductOf(work, (p.makesX ? out : in).planes,
                 taps.planes.as({36, p.inChannels, p.outChannels}), (p.makesX ? in : out).planes);
  (makesFilter ? taps : out).deliver();
}

}  // namespace

void addConvolution(Work& work, const plan::Step& step) {
  if (Array(step.outputs[0]).count() == 0) return;
  const Problem p(step);
  const auto generated = [&](Work& into) { addGenerated(into, step); };
  if (p.x.count() == 0 || p.y.count() == 0) return generated(work);
  if (p.groups == p.inChannels && p.groups == p.outChannels) return addDepthwise(work, step, p);
  if (isPointwise(p)) return addPointwise(work, p);
  if (step.nodes[0]->has("winograd") && gainsByWinograd(p, work.context().tf32))
    return addWinograd(work, p);
  if (!addCudnnConvolution(work, step, generated)) generated(work);
}

}  // namespace regrad::backends::cuda
