#include "backends/cuda/cudnn_convolution.hpp"

#include "backends/cuda/passes.hpp"
#include "backends/cuda/windows.hpp"
#include "ops/windows.hpp"

namespace regrad::backends::cuda {
namespace {

using namespace nv;

/// cuDNN pads both ends of an axis alike, counts in 32 bits, and assumes aligned tensors.
bool suitsCudnn(const plan::Step& step, const Window& w) {
  for (const Array array : {step.inputs[0], step.inputs[1], step.outputs[0]}) {
    if (array.count() == 0 || array.count() > INT32_MAX || array.alignment() < 16) return false;
  }
  for (size_t i = 0; i < w.input.size(); ++i) {
    if (w.padBefore[i] < 0 || w.padBefore[i] > INT32_MAX / 4) return false;
    const int64_t room = w.input[i] + 2 * w.padBefore[i] - (w.taps[i] - 1) * w.dilations[i] - 1;
    if (room < 0 || room / w.strides[i] + 1 != w.output[i]) return false;
  }
  return w.input.size() <= 3;
}

/// cuDNN's default would round float32 to TF32.
int mathFor(DType dtype, bool tf32) {
  if (isHalf(dtype)) return CUDNN_TENSOR_OP_MATH;
  return dtype == DType::float32 && !tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

std::vector<int> narrowed(Ints first, const Ints& rest = {}) {
  first.insert(first.end(), rest.begin(), rest.end());
  return {first.begin(), first.end()};
}

/// One call of cuDNN. It wants a filter as [out, taps..., in], which is a copy in scratch memory.
class CudnnCall {
 public:
  CudnnCall(Context& context, const Node& node, const ConvShape& shape)
      : dnn_(Cudnn::get()), gpu_(context.gpu), handle_(context.cudnn()), dtype_(node.dtype()) {
    const Window w = withRank(shape.window, 2);
    const int rank = std::ssize(w.input);
    const Owned x = imageOf(shape.batch, shape.inChannels, w.input);
    const Owned y = imageOf(shape.batch, shape.outChannels, w.output);
    const Owned filter = gpu_.make(dnn_.destroyFilter, dnn_.createFilter);
    dnn_.setFilter(filter.get(), cudnnTypeOf(dtype_), CUDNN_TENSOR_NHWC, rank + 2,
                   narrowed({shape.outChannels, shape.inChannels / shape.groups}, w.taps).data());
    window_ = gpu_.make(dnn_.destroyWindow, dnn_.createWindow);
    dnn_.setWindow(window_.get(), rank, narrowed(w.padBefore).data(), narrowed(w.strides).data(),
                   narrowed(w.dilations).data(), CUDNN_CROSS_CORRELATION,
                   dtype_ == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT);
    dnn_.setGroups(window_.get(), shape.groups);
    dnn_.setMath(window_.get(), mathFor(dtype_, context.tf32));
    if (node.is(ops::kConv)) {
      way_ = {&dnn_.rankForward, &dnn_.measureForward, &dnn_.forward, {x, filter, y}};
    } else if (node.is(ops::kConvInputGrad)) {
      way_ = {&dnn_.rankInputGrad, &dnn_.measureInputGrad, &dnn_.inputGrad, {filter, y, x}};
    } else {
      way_ = {&dnn_.rankFilterGrad, &dnn_.measureFilterGrad, &dnn_.filterGrad, {x, y, filter}};
    }
  }

  /// Takes the algorithm that cuDNN's heuristics put first, among those that repeat their results
  /// if there are any. Returns whether there is one that needs at most `most` bytes.
  bool choose(Work& work, size_t most) {
    const auto& [a, b, c] = way_.tensors;
    std::array<cudnnConvolutionFwdAlgoPerf_t, 16> offers{};
    int count = 0;
    if (way_.rank->status(handle_, a.get(), b.get(), window_.get(), c.get(), offers.size(), &count,
                          offers.data()) != 0) {
      return false;
    }
    for (const bool mustRepeat : {true, false}) {
      for (const auto& offer : std::span(offers).first(count)) {
        if (offer.status != 0 || (mustRepeat && offer.determinism != CUDNN_DETERMINISTIC)) continue;
        algorithm_ = offer.algo;
        if (way_.measure->status(handle_, a.get(), b.get(), window_.get(), c.get(), algorithm_,
                                 &workspaceBytes_) != 0 ||
            workspaceBytes_ > most) {
          continue;
        }
        workspace_ = work.scratch(DType::uint8, {static_cast<int64_t>(workspaceBytes_)}).at;
        return true;
      }
    }
    return false;
  }

  /// The two operands and the result, in cuDNN's order.
  int operator()(const Frame& frame, const std::array<Address, 3>& at) const {
    const auto& [a, b, c] = way_.tensors;
    dnn_.setStream(handle_, frame.stream);
    return way_.convolve->status(handle_, factorFor(dtype_, true), a.get(), frame(at[0]), b.get(),
                                 frame(at[1]), window_.get(), algorithm_, frame(workspace_),
                                 workspaceBytes_, factorFor(dtype_, false), c.get(), frame(at[2]));
  }

 private:
  struct Way {
    const Cudnn::Rank* rank = nullptr;
    const Cudnn::Measure* measure = nullptr;
    const Cudnn::Convolve* convolve = nullptr;
    std::array<Owned, 3> tensors;
  };

  /// cuDNN lists the channels second, wherever they lie.
  Owned imageOf(int64_t batch, int64_t channels, const Ints& spatial) const {
    Ints strides = denseStrides(spatial);
    for (int64_t& stride : strides) stride *= channels;
    Owned tensor = gpu_.make(dnn_.destroyTensor, dnn_.createTensor);
    dnn_.setTensor(tensor.get(), cudnnTypeOf(dtype_), std::ssize(spatial) + 2,
                   narrowed({batch, channels}, spatial).data(),
                   narrowed({product(spatial) * channels, 1}, strides).data());
    return tensor;
  }

  const Cudnn& dnn_;
  Gpu& gpu_;
  Handle handle_;
  DType dtype_;
  Owned window_;
  Way way_;
  int algorithm_ = 0;
  size_t workspaceBytes_ = 0;
  Address workspace_;
};

}  // namespace

bool addCudnnConvolution(Work& work, const plan::Step& step, FunctionRef<void(Work&)> fallback) {
  const Node& node = *step.nodes[0];
  const ConvShape shape = ops::convShapeOf(node);
  if (!work.context().usesLibraries || !suitsCudnn(step, shape.window)) return false;
  const Array a = step.inputs[0], b = step.inputs[1], c = step.outputs[0];
  CudnnCall call(work.context(), node, shape);
  constexpr size_t kSmallWorkspace = size_t{32} << 20;
  if (!call.choose(work,
                   kSmallWorkspace + 4 * bytesOf(c.dtype, a.count() + b.count() + c.count()))) {
    work.context().warnOfFallback("cuDNN has no algorithm for a convolution");
    return false;
  }

  const bool makesFilter = node.is(ops::kConvFilterGrad);
  const Array& filter = makesFilter ? c : b;
  const int64_t terms = filter.count() / shape.outChannels;
  const Array ours(c.dtype, filter.at, {terms, shape.outChannels});
  Array theirs = work.scratch(c.dtype, ours.sizes);
  theirs.strides = {1, terms};
  const std::array<Address, 3> at = makesFilter           ? std::array{a.at, b.at, theirs.at}
                                    : node.is(ops::kConv) ? std::array{a.at, theirs.at, c.at}
                                                          : std::array{theirs.at, a.at, c.at};
  if (!makesFilter) addCopy(work, theirs, ours);
  work.tryLibrary(
      "cuDNN", [call, at](const Frame& frame) { return call(frame, at); },
      [&](Work& other) {
        fallback(other);
        if (makesFilter) addCopy(other, theirs, ours);
      });
  if (makesFilter) addCopy(work, ours, theirs);
  return true;
}

}  // namespace regrad::backends::cuda
