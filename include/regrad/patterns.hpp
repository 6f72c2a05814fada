#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace regrad {

struct PatternInfo {
  std::string name;
  bool enabled = false;  ///< at the level "default"
  bool mandatory = false;
  std::string summary;
};

/// Every named rule that rewrites a graph: lowerings, gradients and optimisations.
std::vector<PatternInfo> patterns();

struct PatternChoices {
  std::vector<std::string> enable{};
  std::vector<std::string> disable{};
};

/// The patterns that a session applies.
class Patterns {
 public:
  Patterns() : Patterns("default") {}
  /// `level` is "minimal" (the mandatory patterns), "default" or "all". Throws on an unknown name,
  /// and on disabling a mandatory pattern.
  explicit Patterns(const std::string& level, const PatternChoices& choices = {});

  bool enabled(const std::string& name) const;

 private:
  std::map<std::string, bool> enabled_;
};

/// One kernel of a plan. Fusion may give it the work of several nodes.
struct KernelReport {
  /// The node that it mainly computes, as in "Conv node '/layer1/Conv'", or else the loss or the
  /// optimizer.
  std::string node;
  std::string phase;   ///< "forward", "backward" or "update"
  std::string kernel;  ///< its primitives and shapes, for people to read
  double seconds = 0;  ///< the least over all runs
  /// Of its matrix products and convolutions, by their direct algorithms.
  double multiply_adds = 0;
  std::size_t bytes = 0;  ///< of its results
};

/// How the plan that a session ran last came to be.
struct Report {
  std::map<std::string, std::int64_t> patterns;  ///< times applied, from lowering on
  std::string graph;                             ///< the optimised graph, as text
  std::size_t arena_bytes = 0;
  std::string dot;  ///< the optimised graph, for Graphviz
  /// In a session with `profile`: the kernels that have run, in order, and the multiply-adds a
  /// second that the device can reach, where that is known.
  std::vector<KernelReport> kernels;
  double peak = 0;
};

}  // namespace regrad
#pragma GCC visibility pop
