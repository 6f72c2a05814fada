#include "generate/sampling.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace regrad::generate {
namespace {

struct Candidate {
  double weight;
  int64_t token;

  /// The likelier comes first.
  bool operator<(const Candidate& other) const {
    return weight != other.weight ? weight > other.weight : token < other.token;
  }
};

constexpr int64_t kRun = 32;

/// Of kRun logits, in a loop that the compiler makes one of vectors.
bool areAtMost(const float* logits, float bound) {
  int count = 0;
  for (int64_t i = 0; i < kRun; ++i) count += logits[i] <= bound ? 1 : 0;
  return count == kRun;
}

double totalOf(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// The fewest of the likeliest that have `share` of the weight.
void keepNucleus(std::vector<Candidate>& candidates, double share) {
  const double total = totalOf(candidates);
  // All that lie below this cannot make up the rest together, and need no sorting.
  const double least = (1 - share) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return candidate.weight < least / 2; });
  std::sort(candidates.begin(), candidates.end());
  size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && (kept == 0 || sum < share * total);)
    sum += candidates[kept++].weight;
  candidates.resize(kept);
}

}  // namespace

Sampler::Sampler(const GenerateOptions& options, const Settings& settings)
    : temperature_(options.temperature.value_or(settings.temperature)),
      topP_(options.top_p.value_or(settings.topP)),
      topK_(options.top_k.value_or(settings.topK)),
      penalty_(options.repetition_penalty.value_or(settings.repetitionPenalty)),
      random_(options.seed) {
  require(temperature_ >= 0 && std::isfinite(temperature_),
          "temperature must be finite and at least 0, not {}", temperature_);
  require(topP_ >= 0 && topP_ <= 1, "top_p must be from 0 to 1, not {}", topP_);
  require(topK_ >= 0, "top_k must be at least 0, not {}", topK_);
  require(penalty_ > 0 && std::isfinite(penalty_),
          "repetition_penalty must be finite and above 0, not {}", penalty_);
}

int64_t Sampler::operator()(std::span<float> logits, const Tokens& earlier) {
  if (penalty_ != 1) {
    const auto penalty = static_cast<float>(penalty_);
    const std::vector<float> before(logits.begin(), logits.end());
    for (const int64_t token : earlier) {
      if (token >= std::ssize(logits)) continue;
      logits[token] = before[token] < 0 ? before[token] * penalty : before[token] / penalty;
    }
  }
  int64_t best = -1;
  float greatest = -INFINITY;
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    while (token % kRun == 0 && token + kRun < std::ssize(logits) &&
           areAtMost(&logits[token], greatest))
      token += kRun;
    if (logits[token] <= greatest) continue;
    require(std::isfinite(logits[token]), "the model gives token {} a logit of {}, after {} tokens",
            token, logits[token], earlier.size());
    std::tie(best, greatest) = std::pair(token, logits[token]);
  }
  require(best >= 0, "the model gives no token a finite logit, after {} tokens", earlier.size());
  return temperature_ == 0 ? best : draw(logits, greatest);
}

int64_t Sampler::draw(std::span<const float> logits, float greatest) {
  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (const float logit : logits) candidates.push_back({logit, std::ssize(candidates)});
  if (topK_ > 0 && topK_ < std::ssize(candidates)) {
    std::partial_sort(candidates.begin(), candidates.begin() + topK_, candidates.end());
    candidates.resize(topK_);
  }
  for (Candidate& candidate : candidates)
    candidate.weight = std::exp((candidate.weight - greatest) / temperature_);
  if (topP_ < 1) keepNucleus(candidates, topP_);

  // The standard library's distributions differ between its makers.
  const double point = static_cast<double>(random_() >> 11) * 0x1p-53 * totalOf(candidates);
  double sum = 0;
  for (const Candidate& candidate : candidates) {
    sum += candidate.weight;
    if (sum > point) return candidate.token;
  }
  return std::min_element(candidates.begin(), candidates.end())->token;
}

}  // namespace regrad::generate
