#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace regrad {

struct CrossEntropyOptions {
  std::string target = "target";  ///< the input that the loss adds: class indices or probabilities
  /// The class axis. By default, the one that the target lacks.
  std::optional<std::int64_t> axis{};
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  std::string reduction = "mean";  ///< or "sum"
};

struct MSEOptions {
  std::string target = "target";
  std::string reduction = "mean";  ///< or "sum"
};

/// A weighted sum of terms, each of which reads one tensor of the model.
class Loss {
 public:
  struct Term {
    std::string tensor;
    /// With no options, the term is the tensor's mean.
    std::variant<std::monostate, CrossEntropyOptions, MSEOptions> options{};
    double weight = 1;
  };

  Loss() = default;
  /// The mean of a tensor of the model.
  Loss(const std::string& tensor) : terms_{{tensor}} {}
  Loss(const char* tensor) : Loss(std::string(tensor)) {}
  explicit Loss(Term term) : terms_{std::move(term)} {}

  const std::vector<Term>& terms() const { return terms_; }

  friend Loss operator+(Loss a, const Loss& b) {
    a.terms_.insert(a.terms_.end(), b.terms_.begin(), b.terms_.end());
    return a;
  }
  friend Loss operator*(double factor, Loss loss) {
    for (Term& term : loss.terms_) term.weight *= factor;
    return loss;
  }
  friend Loss operator*(Loss loss, double factor) { return factor * std::move(loss); }

 private:
  std::vector<Term> terms_;
};

/// Cross-entropy between the softmax of `logits` and the target.
inline Loss CrossEntropy(const std::string& logits, const CrossEntropyOptions& options = {}) {
  return Loss(Loss::Term{logits, options});
}

/// Mean squared error between `prediction` and a target of the same shape.
inline Loss MSE(const std::string& prediction, const MSEOptions& options = {}) {
  return Loss(Loss::Term{prediction, options});
}

}  // namespace regrad
