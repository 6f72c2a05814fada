#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "regrad/model.hpp"
#include "regrad/patterns.hpp"
#include "regrad/tensor.hpp"

#pragma GCC visibility push(default)
namespace regrad {

/// A dense row-major array in the caller's memory, for a result to be written to.
class MutableView : public TensorView {
 public:
  MutableView(DType dtype, void* data, std::vector<std::int64_t> shape)
      : TensorView(dtype, data, std::move(shape)) {}
  template <class T>
  MutableView(T* data, std::vector<std::int64_t> shape)
      : MutableView(dtype_of<T>(), data, std::move(shape)) {}

  void* mutable_data() const { return const_cast<void*>(data()); }
};

struct InferenceOptions {
  std::optional<int> threads{};  ///< by default, the cores that the process may use
  std::string device = "cpu";    ///< "cuda", "cuda:1", or "reference": plain loops, no fusion
  /// Tensors of the model to return beside its outputs.
  std::vector<std::string> anchors{};
  Patterns patterns{};
  bool profile = false;  ///< time each kernel, for `report`
};

/// Runs a model. Each new set of input shapes is planned once. Calls from several threads run at
/// once, as many as the cores hold at `threads` each; the others wait.
class InferenceSession {
 public:
  explicit InferenceSession(const Model& model, const InferenceOptions& options = {});
  InferenceSession(InferenceSession&&) noexcept;
  InferenceSession& operator=(InferenceSession&&) noexcept;
  ~InferenceSession();

  /// The outputs and the anchors.
  Tensors run(const Feed& feed);
  /// The named outputs or anchors, in that order; no names means all outputs. Only what they need
  /// is computed, and only the inputs that they need must be fed.
  std::vector<Tensor> run(const std::vector<std::string>& names, const Feed& feed);
  /// Copies the named outputs or anchors into `buffers`, which must have their types and shapes.
  /// A call that throws writes to none. After the first with given shapes, it allocates nothing.
  void run_into(const Feed& feed, const std::map<std::string, MutableView>& buffers);
  /// Replaces floating initializers, such as those of `TrainingSession::state`. The first call that
  /// names one has the model planned again, and later ones only copy. A call that throws changes
  /// none.
  void set_weights(const Feed& weights);
  void set_weights(const std::same_as<Tensors> auto& weights) {
    set_weights(Feed(weights.begin(), weights.end()));
  }

  std::vector<TensorInfo> get_inputs() const;
  std::vector<TensorInfo> get_outputs() const;
  /// Throws before the first run of a model with dynamic axes, when there is no plan yet.
  Report report() const;
  /// What the user should know and has not yet been told. Each warning is returned once.
  std::vector<std::string> take_warnings();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace regrad
#pragma GCC visibility pop
