#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

// Losses, with PyTorch's arithmetic, argument names and defaults. Each reads a tensor of the model,
// and adds the input that `target` names. `reduction` is "mean" or "sum". A feed may weigh its rows
// by a vector "sample_weight".

#pragma GCC visibility push(default)
namespace regrad {

struct CrossEntropyOptions {
  std::string target = "target";  ///< class indices or probabilities
  /// The class axis. By default, the one that the target lacks.
  std::optional<std::int64_t> axis{};
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  std::string reduction = "mean";
  std::vector<double> weight{};  ///< of each class
};

struct NLLOptions {
  std::string target = "target";  ///< class indices
  std::optional<std::int64_t> axis{};
  std::int64_t ignore_index = -100;
  std::string reduction = "mean";
  std::vector<double> weight{};
};

struct MSEOptions {
  std::string target = "target";
  std::string reduction = "mean";
};

struct L1Options {
  std::string target = "target";
  std::string reduction = "mean";
};

struct HuberOptions {
  std::string target = "target";
  double delta = 1;
  std::string reduction = "mean";
};

struct BCEWithLogitsOptions {
  std::string target = "target";  ///< probabilities, or 0 and 1 in any type
  std::string reduction = "mean";
  /// These two hold one number, or one for each position on the last axis.
  std::vector<double> weight{};
  std::vector<double> pos_weight{};
  std::optional<std::int64_t> ignore_index{};  ///< a target to leave out, as 255 in masks
};

struct KLDivOptions {
  std::string target = "target";
  std::string reduction = "mean";  ///< may also be "batchmean"
  bool log_target = false;
};

struct CTCOptions {
  std::string target = "target";  ///< labels [batch, length], padded at the end
  /// Two more inputs, int64 [batch]. A feed without the first uses all frames, and one without the
  /// second takes the blank and negative labels for padding.
  std::string input_lengths = "input_lengths";
  std::string target_lengths = "target_lengths";
  std::int64_t blank = 0;
  std::string reduction = "mean";
  bool zero_infinity = false;
  bool batch_first = false;  ///< [batch, time, classes] in place of [time, batch, classes]
};

struct ContrastiveOptions {
  /// For each row that is an anchor, the index of its match; -100 for the candidates.
  std::string target = "target";
  double scale = 20;  ///< of the cosines: 1 over the temperature
  std::string reduction = "mean";
};

/// A weighted sum of terms, each of which reads one tensor of the model.
class Loss {
 public:
  struct Term {
    enum class Holds { unstated, logits, probabilities };

    std::string tensor;  ///< by default, the one that the model predicts
    /// With no options, the term is the tensor's mean.
    std::variant<std::monostate, CrossEntropyOptions, NLLOptions, MSEOptions, L1Options,
                 HuberOptions, BCEWithLogitsOptions, KLDivOptions, CTCOptions, ContrastiveOptions>
        options{};
    double weight = 1;
    /// What `tensor` holds. By default probabilities where the graph shows that, and otherwise what
    /// the loss takes.
    Holds holds = Holds::unstated;
  };

  /// No loss: a session then takes the one that the model stores, or else one that suits the data.
  Loss() = default;
  /// The mean of a tensor of the model.
  Loss(const std::string& tensor) : terms_{{tensor}} {}
  Loss(const char* tensor) : Loss(std::string(tensor)) {}
  explicit Loss(Term term) : terms_{std::move(term)} {}

  const std::vector<Term>& terms() const { return terms_; }
  /// The inputs that its terms add, each once.
  std::vector<std::string> targets() const;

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
Loss CrossEntropy(const std::string& logits, const CrossEntropyOptions& options = {});
/// Minus the log-probability of each target class.
Loss NLL(const std::string& log_probs, const NLLOptions& options = {});
/// These three compare `prediction` with a target of the same shape.
Loss MSE(const std::string& prediction, const MSEOptions& options = {});
Loss L1(const std::string& prediction, const L1Options& options = {});
Loss Huber(const std::string& prediction, const HuberOptions& options = {});
/// Binary cross-entropy between the sigmoid of `logits` and the target.
Loss BCEWithLogits(const std::string& logits, const BCEWithLogitsOptions& options = {});
/// The Kullback-Leibler divergence of the target's distribution from that of `log_probs`.
Loss KLDiv(const std::string& log_probs, const KLDivOptions& options = {});
/// Connectionist temporal classification.
Loss CTC(const std::string& log_probs, const CTCOptions& options = {});
/// InfoNCE: the cross-entropy of each anchor's match among all the candidates, by their cosines.
Loss Contrastive(const std::string& embeddings, const ContrastiveOptions& options = {});

}  // namespace regrad
#pragma GCC visibility pop
