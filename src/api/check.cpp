#include "regrad/check.hpp"

#include <numeric>
#include <random>

#include "base/element.hpp"
#include "base/error.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/format/fields.hpp"
#include "regrad/derivatives.hpp"
#include "regrad/inference.hpp"

namespace regrad {
namespace {

using Reals = std::vector<double>;
using onnx::Names;

Reals realsOf(const TensorView& tensor) {
  Reals reals(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) reals[i] = elementOf<double>(tensor, i);
  return reals;
}

Tensor tensorOf(const Reals& reals, DType dtype, const Ints& shape) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i)
    storeElement(dtype, tensor.mutable_data(), i, reals[i]);
  return tensor;
}

double dot(const Reals& a, const Reals& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double length(const Reals& a) { return std::sqrt(dot(a, a)); }

/// The rounding of one operation.
double epsilonOf(DType dtype) {
  if (dtype == DType::float64) return 0x1p-52;
  return dtype == DType::float16 ? 0x1p-10 : dtype == DType::bfloat16 ? 0x1p-7 : 0x1p-23;
}

/// The model in inference mode, with the weights among `names` as inputs that a feed may override.
Model withFedWeights(const Model& model, const Names& names) {
  const auto file = onnx::forInference(ModelAccess::file(model), {});
  onnx::Message graph = file->message().child(onnx::ModelField::graph);
  const Names fed = file->overridableInputs();
  for (const TensorInfo& info : file->initializerInfo()) {
    if (std::ranges::count(names, info.name) > std::ranges::count(fed, info.name)) {
      graph.add(onnx::GraphField::input, onnx::infoMessage(info));
    }
  }
  return ModelAccess::wrap(
      std::make_shared<const onnx::File>(onnx::withGraph(file->message(), graph, file->opsets())));
}

/// The function that is checked is a random weighing of the floating outputs.
class Checker {
 public:
  Checker(const Model& model, const CheckOptions& options)
      : options_(options),
        wrt_(options.wrt.empty() ? floatingSources(model) : options.wrt),
        model_(withFedWeights(model, wrt_)),
        forward_(sessionOf(model_, options.device)) {
    makeFeed();
  }

  std::vector<Comparison> run() {
    const Tensors outputs = forward_.run(feed());
    std::vector<Wrt> of, wrt;
    for (const auto& [name, y] : outputs) {
      if (y.kind() != TensorView::Kind::tensor || !isFloat(y.dtype())) continue;
      require(std::isfinite(length(realsOf(y))),
              "output '{}' is not finite; give inputs for which it is", name);
      of.emplace_back(name, name + ".weighing");
      weighings_[name] = tensorOf(draw(y.size(), -1, 1), y.dtype(), y.shape());
      epsilon_ = std::max(epsilon_, epsilonOf(y.dtype()));
      magnitude_ += length(realsOf(y));
    }
    if (of.empty()) wrt_.clear();
    Feed weighed = feed();
    for (const auto& [name, weights] : weighings_) weighed[name + ".weighing"] = weights;
    for (const std::string& name : wrt_) {
      wrt.emplace_back(name, name + ".checked");
      epsilon_ = std::max(epsilon_, epsilonOf(point_.at(name).dtype()));
    }
    const Model derived = wrt.empty() ? model_ : vjp(model_, of, wrt);
    const Tensors results = sessionOf(derived, options_.device).run(weighed);
    const Tensors expected = sessionOf(derived, "reference").run(weighed);

    std::vector<Comparison> comparisons;
    for (const TensorInfo& output : model_.outputs()) {
      const Tensor& y = results.at(output.name);
      if (y.kind() != TensorView::Kind::tensor || !isComputable(y.dtype())) continue;
      // A result near 0 is often a difference of numbers near 1, and has their rounding.
      const double floor = std::sqrt(y.size()) * epsilon_ / std::cbrt(epsilon_);
      comparisons.push_back(againstReference(output.name, y, expected.at(output.name),
                                             isFloat(y.dtype()) ? floor : 0));
    }
    for (const std::string& name : wrt_) {
      const Tensor& gradient = results.at(name + ".checked");
      comparisons.push_back(
          againstReference(name + ".grad", gradient, expected.at(name + ".checked"), noise(name)));
      comparisons.push_back(againstDifferences(name, realsOf(gradient)));
    }
    return comparisons;
  }

 private:
  static Names floatingSources(const Model& model) {
    Names names;
    for (const auto& list : {model.inputs(), model.weight_info()}) {
      for (const TensorInfo& info : list) {
        if (isFloat(info.dtype) && info.kind == TensorView::Kind::tensor)
          names.push_back(info.name);
      }
    }
    return names;
  }

  InferenceSession sessionOf(const Model& model, const std::string& device) const {
    // Rounding to 8 bits makes a staircase, whose differences say nothing of a gradient.
    const Patterns smooth("default", {.disable = {"RoundActivations"}});
    return InferenceSession(model,
                            {.threads = options_.threads, .device = device, .patterns = smooth});
  }

  Feed feed() const { return {point_.begin(), point_.end()}; }

  Reals draw(int64_t count, double low, double high) {
    Reals reals(count);
    for (double& x : reals) x = low + (high - low) * 0x1p-32 * static_cast<double>(random_());
    return reals;
  }

  void makeFeed() {
    for (const auto& [name, tensor] : options_.feed) point_[name] = Tensor(tensor, nullptr);
    for (const TensorInfo& input : model_.inputs()) {
      if (point_.contains(input.name)) continue;
      require(input.has_rank && input.kind == TensorView::Kind::tensor && isComputable(input.dtype),
              "cannot make up the input '{}'; give it", input.name);
      Ints shape;
      for (const Axis& axis : input.shape) {
        shape.push_back(std::holds_alternative<int64_t>(axis) ? std::get<int64_t>(axis) : 2);
      }
      // Between 0 and 1, nearly all functions are defined.
      const int64_t count = product(shape);
      point_[input.name] = tensorOf(isFloat(input.dtype) ? draw(count, 0.1, 0.9) : Reals(count, 1),
                                    input.dtype, shape);
    }
    const onnx::File& file = ModelAccess::file(model_);
    for (const std::string& name : wrt_) {
      if (point_.contains(name)) continue;
      require(file.findInitializer(name) != nullptr, "'{}' is neither an input nor a weight{}",
              name, didYouMean(name, floatingSources(model_)));
      point_[name] = file.initializer(name);
    }
  }

  /// The typical size of an element, by which steps are measured.
  double scaleOf(const std::string& name) const {
    const Reals x = realsOf(point_.at(name));
    return length(x) > 0 ? length(x) / std::sqrt(x.size()) : 1;
  }

  /// A gradient below this may be nothing but rounding, as is that of a bias before a norm.
  double noise(const std::string& name) const {
    return std::sqrt(epsilon_) * magnitude_ / scaleOf(name);
  }

  Comparison againstReference(const std::string& name, const Tensor& got, const Tensor& expected,
                              double floor) const {
    const double tolerance = isFloat(got.dtype()) ? std::cbrt(epsilon_) : 0;
    if (got.shape() != expected.shape()) return {name, "reference", HUGE_VAL, tolerance};
    Reals gap = realsOf(got);
    const Reals right = realsOf(expected);
    std::ranges::transform(gap, right, gap.begin(), std::minus());
    return {name, "reference", length(gap) == 0 ? 0 : length(gap) / (length(right) + floor),
            tolerance};
  }

  /// The function, and the point as it was rounded.
  std::pair<double, Reals> valueAt(const std::string& name, const Reals& direction, double step) {
    const Tensor& origin = point_.at(name);
    Reals x = realsOf(origin);
    for (size_t i = 0; i < x.size(); ++i) x[i] += step * direction[i];
    const Tensor moved = tensorOf(x, origin.dtype(), origin.shape());
    Feed inputs = feed();
    inputs[name] = moved;
    const Tensors outputs = forward_.run(inputs);
    double value = 0;
    for (const auto& [output, weights] : weighings_) {
      const Tensor& y = outputs.at(output);
      value += y.shape() == weights.shape() ? dot(realsOf(y), realsOf(weights)) : NAN;
    }
    return {value, realsOf(moved)};
  }

  // A long step crosses kinks and a short one drowns in rounding, so several are tried. The slope
  // along a random direction is about as large as the gradient is long.
  Comparison againstDifferences(const std::string& name, const Reals& gradient) {
    constexpr int kDirections = 3;
    const double tolerance = std::clamp(4 * std::cbrt(epsilon_), 1e-4, 0.2);
    std::vector<Reals> directions(kDirections);
    for (Reals& direction : directions) direction = draw(std::ssize(gradient), -1, 1);
    double best = HUGE_VAL;
    for (const double factor : {0.25, 0.03, 2.0, 0.004}) {
      const double step = factor * std::cbrt(epsilon_) * scaleOf(name);
      double worst = 0;
      for (const Reals& direction : directions) {
        const auto [ahead, high] = valueAt(name, direction, step);
        const auto [behind, low] = valueAt(name, direction, -step);
        const double gap = std::abs(ahead - behind - dot(gradient, high) + dot(gradient, low));
        const double rounding = 2 * epsilon_ * magnitude_;
        const double error = gap == 0 ? 0 : gap / (step * length(gradient) + rounding / tolerance);
        worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
      }
      best = std::min(best, worst);
      if (best <= tolerance) break;
    }
    return {name + ".grad", "differences", best, tolerance};
  }

  const CheckOptions& options_;
  Names wrt_;
  Model model_;
  InferenceSession forward_;
  Tensors point_;
  Tensors weighings_;
  double epsilon_ = 0;
  double magnitude_ = 0;
  std::mt19937 random_{0};  // NOLINT(bugprone-random-generator-seed): a check must repeat
};

}  // namespace

std::vector<Comparison> check_model(const Model& model, const CheckOptions& options) {
  return Checker(model, options).run();
}

}  // namespace regrad
