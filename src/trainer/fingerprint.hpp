#pragma once

#include <string>
#include <string_view>

namespace regrad {

class TrainedModel;

/// Tells a session's model from all others, whatever the values of what the session trains.
class Fingerprint {
 public:
  /// Reads all of the frozen weights.
  explicit Fingerprint(const TrainedModel& model);

  std::string text() const;
  /// Whether `stored` is the text of the same model, or one of the two is what a session saves of
  /// the other.
  bool matches(std::string_view stored) const;

 private:
  std::string source_;
  std::string saved_;  ///< of the model in inference mode
};

/// What format version 1 holds instead: a hash of the count of each op, and of the first 4 KB of
/// each frozen weight.
std::string firstFingerprintOf(const TrainedModel& model);

}  // namespace regrad
