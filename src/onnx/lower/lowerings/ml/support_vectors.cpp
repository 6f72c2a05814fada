#include <numeric>

#include "onnx/lower/lowerings/ml/scores.hpp"

namespace regrad::onnx {
namespace {

/// [N, count]: the kernel of each row of `x` with each support vector.
Value kernelValues(const OnnxNode& node, Value x, int64_t count) {
  enum class Kind { linear, polynomial, radial, sigmoid };
  const Kind kind{node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"})};
  std::vector<float> parameters = node.reals("kernel_params");
  parameters.resize(3);
  const float gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  Value vectors = matrixAttribute(node, "support_vectors", count, x);
  if (kind == Kind::radial) {
    // |x - v|^2 is expanded into a product. Centring both keeps its terms from cancelling.
    const Value centre = mean(vectors, {0});
    x = expectShape(x, {x.dim(0), vectors.dim(1)}, "the input") - centre;
    vectors = vectors - centre;
    const Value lengths = sum(square(x), {1}) + transposeMatrix(sum(square(vectors), {1}));
    return exp(-gamma * (lengths - 2 * rowProducts(x, vectors)));
  }
  const Value products = rowProducts(x, vectors);
  if (kind == Kind::linear) return products;
  return kind == Kind::sigmoid ? tanh(gamma * products + offset)
                               : pow(gamma * products + offset, degree);
}

double firstRho(const OnnxNode& node) {
  require(!node.reals("rho").empty(), "attribute 'rho' is required, but is missing");
  return node.reals("rho")[0];
}

/// Without support vectors, the coefficients are those of a linear model.
Value regressor(const OnnxNode& node) {
  const Value x = featureRows(node);
  const int64_t count = node.integer("n_supports");
  const Value y = rowProducts(count == 0 ? x : kernelValues(node, x, count),
                              matrixAttribute(node, "coefficients", 1, x)) +
                  firstRho(node);
  return node.flag("one_class") ? 2 * cast(y > 0, DType::float32) - 1 : finalScores(node, y);
}

/// The contests of one class against another, in the order (0, 1), (0, 2), ..., (1, 2), ...
struct Contests {
  explicit Contests(int64_t count) : classes(count) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) pairs.push_back({i, j});
    }
  }

  /// [N, classes, classes], with `first` of contest (i, j) at [i, j], and `second` at [j, i].
  Value table(Value first, Value second) const {
    Ints sources(classes * classes, -1);
    for (int64_t p = 0; const auto& [i, j] : pairs) {
      sources[i * classes + j] = p;
      sources[j * classes + i] = std::ssize(pairs) + p++;
    }
    const Value all = concat({first, second, zerosLike(sliceAxis(first, 1, 0, 1))}, 1);
    return take(all, first.graph().constant(listOf(sources).reshaped({classes, classes})), 1);
  }

  int64_t classes;
  std::vector<std::array<int64_t, 2>> pairs;
};

/// [N, contests]: by how much the first class wins. The vectors of a class have a row of
/// coefficients for each of its opponents, in their order.
Value margins(const OnnxNode& node, Value x, const Contests& contests) {
  const Ints counts = node.ints("vectors_per_class");
  require(contests.classes > 1 && std::ssize(counts) == contests.classes &&
              std::ranges::min(counts) >= 0 && std::ranges::max(counts) < INT32_MAX,
          "vectors_per_class must have a count for each of at least 2 classes");
  const int64_t vectors = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  const Value kernel = kernelValues(node, x, vectors);
  const int64_t opponents = contests.classes - 1;
  const Value coefficients = expectShape(matrixAttribute(node, "coefficients", opponents, x),
                                         {opponents, vectors}, "'coefficients'");
  Values shares;
  for (int64_t start = 0; const int64_t count : counts) {
    shares.push_back(
        rowProducts(sliceAxis(kernel, 1, start, count), sliceAxis(coefficients, 1, start, count)));
    start += count;
  }
  Ints first, second;
  for (const auto& [i, j] : contests.pairs) {
    first.push_back(i * opponents + j - 1);
    second.push_back(j * opponents + i);
  }
  const auto picked = [&](const Ints& columns) {
    return take(concat(shares, 1), node.graph().constant(listOf(columns)), 1);
  };
  return picked(first) + picked(second) + rowAttribute(node, "rho", std::ssize(first), x);
}

/// The p that sums to 1 and minimises p' Q p solves (Q + 1) p = c 1. That matrix is positive
/// definite, so elimination needs no pivots.
Value exactMinimum(Value q) {
  const int64_t n = q.dim(1).get();
  Value system = concat({q + 1, onesLike(sliceAxis(q, 2, 0, 1))}, 2);
  for (int64_t i = 0; i < n; ++i) {
    const Value column = sliceAxis(system, 2, i, 1);
    const Value row = sliceAxis(system, 1, i, 1) / sliceAxis(column, 1, i, 1);
    system = select(equal(iota(q.graph(), n, 1, 3), i), row, system - column * row);
  }
  const Value p = squeeze(sliceAxis(system, 2, n, 1), {2});
  return p / sum(p, {1});
}

/// The same by the coordinate descent of Wu, Lin and Weng (2004), stopped where LIBSVM stops.
void descend(std::span<const double> q, std::span<double> p) {
  constexpr int kMostSweeps = 100;
  const size_t n = p.size();
  std::ranges::fill(p, 1.0 / static_cast<double>(n));
  std::vector<double> slopes(n);
  const auto level = [&] { return std::inner_product(p.begin(), p.end(), slopes.begin(), 0.0); };
  for (size_t i = 0; i < n; ++i) slopes[i] = std::inner_product(p.begin(), p.end(), &q[i * n], 0.0);
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    const auto [low, high] = std::ranges::minmax(slopes);
    if (std::max(high - level(), level() - low) < 0.005 / static_cast<double>(n)) return;
    for (size_t i = 0; i < n; ++i) {
      const double step = (level() - slopes[i]) / q[i * n + i];
      p[i] += step;
      for (size_t j = 0; j < n; ++j) {
        p[j] /= 1 + step;
        slopes[j] = (slopes[j] + step * q[i * n + j]) / (1 + step);
      }
    }
  }
}

/// The probabilities that agree best with the odds of each contest. The values are LIBSVM's, which
/// are about 1e-3 from the minimum; the derivatives are those of the minimum itself.
Value probabilities(const OnnxNode& node, Value margin, const Contests& contests) {
  const auto fitted = [&](std::string_view name) {
    return rowAttribute(node, name, std::ssize(contests.pairs), margin);
  };
  const Value wins =
      clamp(sigmoid(-(fitted("prob_a") * margin + fitted("prob_b"))), 1e-7, 1 - 1e-7);
  const Value r = contests.table(wins, 1 - wins);
  const int64_t n = contests.classes;
  const Value diagonal = equal(iota(node.graph(), n, 1, 3), iota(node.graph(), n, 2, 3));
  const Value q = select(diagonal, sum(square(r), {1}), -r * transposeMatrix(r));

  const auto iterate = [n](const std::vector<Tensor>& operands) {
    Tensor p(DType::float64, {operands[0].shape()[0], n});
    for (int64_t row = 0; row < p.shape()[0]; ++row) {
      descend(operands[0].values<double>().subspan(row * n * n, n * n),
              p.mutable_values<double>().subspan(row * n, n));
    }
    return std::vector{p};
  };
  const Value iterated = hostCall("SVMClassifier", {cast(q, DType::float64)},
                                  {{DType::float64, {q.dim(0), n}}}, iterate)[0];
  const Value exact = exactMinimum(q);
  return cast(iterated, q.dtype()) + (exact - stopGradient(exact));
}

Values classifier(const OnnxNode& node) {
  const Value x = featureRows(node);
  const Value labels = classLabels(node, "classlabels_ints");
  const int64_t classes = labels.dim(0).get();
  if (node.reals("support_vectors").empty()) {
    const Value scores =
        rowProducts(x, matrixAttribute(node, "coefficients", classes, x)) + firstRho(node);
    return {bestLabels(labels, scores), finalScores(node, scores)};
  }
  const Contests contests(classes);
  const Value margin = margins(node, x, contests);
  const Value won = cast(margin > 0, DType::float32);
  const Value votes = squeeze(sum(contests.table(won, 1 - won), {2}), {2});
  const Value scores = !node.reals("prob_a").empty() ? probabilities(node, margin, contests)
                       : classes == 2                ? bothSides(margin)
                                                     : margin;
  return {bestLabels(labels, votes), finalScores(node, scores)};
}

constexpr Op kOps[] = {
    {"ai.onnx.ml.SVMRegressor", 1, regressor, kFeatures,
     "kernel_type:string kernel_params:floats support_vectors:floats coefficients:floats "
     "rho:floats post_transform:string n_supports:int one_class:int"},
    {"ai.onnx.ml.SVMClassifier", 1, classifier, "T -> 2 | T: float32 float64 index",
     "kernel_type:string kernel_params:floats support_vectors:floats coefficients:floats "
     "rho:floats post_transform:string vectors_per_class:ints prob_a:floats prob_b:floats "
     "classlabels_ints:ints classlabels_strings:strings"},
};

}  // namespace

OpTable supportVectorOps() { return kOps; }

}  // namespace regrad::onnx
