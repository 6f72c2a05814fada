#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

double epsilonOf(const OnnxNode& node) { return node.real("epsilon", 1e-5F); }

bool normalizesByBatch(const OnnxNode& node) {
  return node.context().mode() != Mode::inference && usesBatchStatistics(node.proto());
}

/// One value has no variance, so its result would be the bias whatever it is. The check waits for
/// a run: a file may declare a batch of 1, and be given more.
Moments batchMoments(Value x, Dim count) {
  Moments found = moments(x, 0, x.rank() - 1);
  if (count.isStatic() && count != 1) return found;
  const Value isEnough = ~equal(x.graph().scalar(count), 1);
  found.variance = check(found.variance, broadcast(isEnough, found.variance.shape()),
                         "in training mode it needs more than one value for each channel; use a "
                         "larger batch, or batch_norm='frozen'");
  return found;
}

/// Works channels-last. With spatial=0, each position of a sample has statistics of its own.
Values batchNorm(const OnnxNode& node) {
  const Value input = node.input(0);
  requireRank("the input", input, 1);
  const bool spatial = node.flag("spatial", true) && input.rank() > 1;
  const Value x = widened(spatial ? channelsLast(input) : flatten(input, 1));
  const Dim channels = x.dim(-1);
  const auto parameter = [&](size_t i, std::string_view what) {
    const Value given = spatial ? requireShape(what, node.input(i), {channels}) : node.input(i);
    return cast(reshape(given, {channels}), x.dtype());
  };
  const Value scale = parameter(1, "the scale");
  const Value bias = parameter(2, "the bias");
  Moments used{parameter(3, "the mean"), parameter(4, "the variance")};
  const Dim count = countOf(subShape(x.shape(), 0, x.rank() - 1)) * node.context().samples();
  if (normalizesByBatch(node)) used = batchMoments(x, count);

  const Value y = (x - used.mean) * (scale / sqrt(used.variance + epsilonOf(node))) + bias;
  const Value output = spatial ? channelsFirst(y) : reshape(y, input.shape());
  Values results = {cast(output, input.dtype()), node.input(3), node.input(4), node.input(3),
                    node.input(4)};
  if (!normalizesByBatch(node)) return results;

  const double momentum = node.real("momentum", 0.9F);
  // ONNX defines the outputs by the biased variance. A model that is being trained keeps the
  // unbiased one, as it did in PyTorch.
  const Value samples = numberLike(x, count);
  const Value unbiased = used.variance * (samples / maximum(samples - 1, 1));
  for (const size_t i : {0, 1}) {
    const Value running = node.input(3 + i);
    const auto filed = [&](Value v) { return cast(reshape(v, running.shape()), running.dtype()); };
    const auto moved = [&](Value old, Value v) {
      return old * momentum + filed(v) * (1 - momentum);
    };
    node.context().updateStatistic(node.proto().inputs[3 + i], [&](Value old) {
      return moved(old, i == 0 ? used.mean : unbiased);
    });
    results[1 + i] = moved(running, i == 0 ? used.mean : used.variance);
    results[3 + i] = filed(i == 0 ? used.mean : used.variance);
  }
  return results;
}

/// Normalises each sample's channels in `groups` runs, then scales and shifts each of `parts` runs.
Value normalizeGroups(const OnnxNode& node, Dim groups, Dim parts) {
  const Value x = widened(node.input(0));
  const Dim positions = countOf(subShape(x.shape(), 2, x.rank()));
  const Dim perGroup = groups == x.dim(1) ? 1 : floorDiv(x.dim(1), groups);
  const Value rows = reshape(x, {x.dim(0), groups, perGroup * positions});
  const Value unit = normalize(rows, epsilonOf(node));
  const Value y = parts == x.dim(1) ? reshape(unit, x.shape()) : unit;

  const auto parameter = [&](size_t i, std::string_view what) {
    return alongAxis(widened(requireShape(what, node.input(i), {parts})), 1, y.rank());
  };
  const Value scale = parameter(1, "the scale");
  return cast(reshape(y * scale + parameter(2, "the bias"), x.shape()), node.input(0).dtype());
}

Value instanceNorm(const OnnxNode& node) {
  requireRank("the input", node.input(0), 2);
  return normalizeGroups(node, node.input(0).dim(1), node.input(0).dim(1));
}

/// Before opset 21, the scale and bias have an element for each group, not for each channel.
Value groupNorm(const OnnxNode& node) {
  requireRank("the input", node.input(0), 2);
  const Dim channels = node.input(0).dim(1);
  const int64_t groups = node.integer("num_groups");
  require(groups > 0 && (!channels.isStatic() || channels.get() % groups == 0),
          "num_groups is {}, which does not divide the channels", groups);
  return normalizeGroups(node, groups, node.opset() < 21 ? groups : channels);
}

/// Layer normalisation, or RMS normalisation without `centre`, over the axes from "axis" on.
Value normalizeTrailing(const OnnxNode& node, bool centre) {
  const Value x = widened(node.input(0));
  const int64_t axis = node.axis(-1);
  const Shape rows =
      joined(subShape(x.shape(), 0, axis), {countOf(subShape(x.shape(), axis, x.rank()))});
  const Value unit = reshape(normalize(reshape(x, rows), epsilonOf(node), centre), x.shape());
  const Value scale = node.input(1);
  requireBroadcastsTo("the scale", scale, x.shape());
  return cast(unit, scale.dtype()) * scale;
}

Values layerNorm(const OnnxNode& node) {
  Value y = normalizeTrailing(node, true);
  if (const Value bias = node.input(2)) {
    requireBroadcastsTo("the bias", bias, y.shape());
    y = y + bias;
  }
  if (!node.wants(1) && !node.wants(2)) return {y};
  const Value x = widened(node.input(0));
  const auto [mean, variance] = moments(x, node.axis(-1), x.rank());
  const DType stash = node.dtype("stash_type", DType::float32);
  return {y, cast(mean, stash), cast(1 / sqrt(variance + epsilonOf(node)), stash)};
}

Value rmsNorm(const OnnxNode& node) { return normalizeTrailing(node, false); }

/// ONNX Runtime's name for RMSNormalization, which its tools write into ONNX's own domain.
Values simplifiedLayerNorm(const OnnxNode& node) {
  if (!node.wants(1)) return {rmsNorm(node)};
  const Value x = widened(node.input(0));
  const Value power = mean(square(x), sequence(node.axis(-1), x.rank()));
  return {rmsNorm(node), cast(1 / sqrt(power + epsilonOf(node)), DType::float32)};
}

/// A vector of zeros stays as it is.
Value lpNormalization(const OnnxNode& node) {
  const Value x = widened(node.input(0));
  const int64_t p = node.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  const Value norm = lpNorm(x, {node.axis(-1)}, p);
  return cast(x / select(equal(norm, 0), 1, norm), node.input(0).dtype());
}

Value meanVarianceNorm(const OnnxNode& node) {
  const Value x = widened(node.input(0));
  Ints axes = node.axes(1, x.rank()).value_or(Ints{0, 2, 3});
  if (axes.empty()) axes = sequence(0, x.rank());
  const Value centred = x - mean(x, axes);
  const Value deviation = root(mean(square(centred), axes), 2);
  return cast(centred / (deviation + node.real("epsilon", 1e-9F)), node.input(0).dtype());
}

/// The sum over neighbouring channels is a pool that slides along them.
Value localResponseNorm(const OnnxNode& node) {
  requireRank("the input", node.input(0), 2);
  const Value x = widened(node.input(0));
  const int64_t size = node.integer("size");
  require(size > 0, "size must be positive, not {}", size);
  const Dim channels = x.dim(1);
  const Sliding window{{channels}, {channels}, {size}, {(size - 1) / 2}, {1}, {1}};
  const Shape lines = {x.dim(0), channels, countOf(subShape(x.shape(), 2, x.rank()))};
  const Value energy = reshape(sumPool(reshape(square(x), lines), window), x.shape());
  const double alpha = node.real("alpha", 1e-4F) / static_cast<double>(size);
  const Value damping = pow(node.real("bias", 1) + alpha * energy, node.real("beta", 0.75F));
  return cast(x / damping, node.input(0).dtype());
}

constexpr std::string_view kTrailing = "axis:int epsilon:float stash_type:int";

constexpr Op kOps[] = {
    {"BatchNormalization",
     {1, 14},
     batchNorm,
     "T T T T T -> 5 | T: floats",
     "epsilon:float momentum:float spatial:int<9 is_test:int<7"},
    {"BatchNormalization", 14, batchNorm,
     "T T<15 T<15 S@15 S@15 M M -> 3 | T: floats bf16 | S: floats bf16 | M: floats bf16",
     "epsilon:float momentum:float training_mode:int"},
    {"InstanceNormalization", 1, instanceNorm, "T T T | T: floats bf16@22", "epsilon:float"},
    {"GroupNormalization", 18, groupNorm, "T T T | T: floats bf16",
     "num_groups:int! epsilon:float stash_type:int@21"},
    // ONNX has it from opset 17, and ONNX Runtime's optimiser writes it into any.
    {"LayerNormalization", 1, layerNorm, "T T T? -> 3 | T: floats bf16 | stash_type: floats bf16",
     kTrailing},
    {"RMSNormalization", 23, rmsNorm, "T V | T: floats bf16 | V: floats bf16", kTrailing},
    {"SimplifiedLayerNormalization", 1, simplifiedLayerNorm,
     "T V -> 2 | T: floats bf16 | V: floats bf16", kTrailing},
    {"LpNormalization", 1, lpNormalization, kFloat22, "axis:int p:int"},
    {"MeanVarianceNormalization", 9, meanVarianceNorm, kFloat13, "axes:ints epsilon:float@29"},
    {"LRN", 1, localResponseNorm, kFloat13, "size:int! alpha:float beta:float bias:float"},
};

}  // namespace

OpTable normOps() { return kOps; }

}  // namespace regrad::onnx
