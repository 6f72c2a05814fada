#pragma once

#include "backends/cuda/passes.hpp"

namespace regrad::backends::cuda {

/// Writes the part of a kernel's text that finds, loads and stores the elements of a pass. The text
/// depends on which strides are 0 or 1, but on no size.
class PassWriter {
 public:
  /// With the stride of each input and then of each store.
  struct Axis {
    int64_t size;
    Ints strides;
  };
  using Axes = std::vector<Axis>;

  explicit PassWriter(Pass pass);

  /// The listed axes of the shape, without those of size 1, and merged where every array allows.
  Axes merged(const Ints& listed) const;
  static int64_t countOf(const Axes& axes);
  /// Makes the last of `axes` count packs of `width`, if the pass is large and each array that is
  /// consecutive there has aligned ones. `others` are the remaining axes of the pass.
  bool pack(Axes& axes, int64_t width, const Axes& others = {});
  /// Whether some array has elements of 16 bits, and so fills a load only with a wider pack.
  bool hasHalves() const;

  /// Each returns the name of a new argument. An index has the type I.
  std::string add(Argument argument) { return pass_.add(std::move(argument)); }
  std::string index(int64_t value);

  /// Splits the variable `position` into an index for each axis, which then move the arrays.
  std::string locate(const std::string& position, const Axes& axes);
  /// The statements for one element, or for each element j of a pack, and then `more`.
  std::string visit(const std::string& more = "");
  /// `body` as a block in which I is defined.
  std::string block(const std::string& body) const;

  std::vector<Argument> takeArguments() { return std::move(pass_.arguments); }

 private:
  std::string times(const std::string& name, int64_t stride);

  Pass pass_;
  std::vector<Array> arrays_;
  std::vector<std::string> offsets_;  ///< of each array, as a sum that lacks its first term
  std::string indexType_;
  std::optional<Axis> packed_;  ///< within a pack
};

}  // namespace regrad::backends::cuda
