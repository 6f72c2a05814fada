#include "onnx/format/fixed_tables.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/element.hpp"

namespace regrad::onnx {
namespace {

/// The mildest value in use for "never attend here" is that of Swin.
constexpr double kMaskedOut = -100;
constexpr double kRounding = 0.02;  // of bfloat16

double at(const TensorView& tensor, int64_t i) { return elementOf<double>(tensor, i); }

bool allFinite(const TensorView& tensor) {
  if (tensor.dtype() == DType::float32) {
    return std::ranges::all_of(tensor.values<float>(), [](float x) { return std::isfinite(x); });
  }
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isfinite(at(tensor, i))) return false;
  }
  return true;
}

/// A tensor as a matrix of its first axis by all others, or as the transpose of that.
struct Lines {
  const TensorView& tensor;
  bool are_columns;
  int64_t rows = tensor.shape().empty() ? 1 : tensor.shape()[0];
  int64_t width = tensor.size() / std::max<int64_t>(rows, 1);

  int64_t count() const { return are_columns ? width : rows; }
  int64_t length() const { return are_columns ? rows : width; }
  double operator()(int64_t line, int64_t i) const {
    return at(tensor, are_columns ? i * width + line : line * width + i);
  }
};

// Waves of frequencies k - 1, k and k + 1 have f(k - 1) + f(k + 1) = 2 cos(t) f(k) at each place
// t, whatever their phase and window. Four in a row eliminate cos(t). The first line is left out,
// since transforms scale it differently.
bool areWaves(const Lines& lines, int64_t step) {
  if (lines.count() <= 4 * step || lines.length() < 8) return false;
  int64_t telling = 0, curved = 0;
  for (int64_t i = 0; i < lines.length(); ++i) {
    const double a = lines(step, i), b = lines(2 * step, i);
    const double c = lines(3 * step, i), d = lines(4 * step, i);
    const double energy = a * a + b * b + c * c + d * d;
    if (std::abs((a + c) * c - (b + d) * b) > kRounding / 2 * energy + 1e-12) return false;
    telling += b * b + c * c > 0.1 * energy ? 1 : 0;
    curved += std::abs(a + c - 2 * b) > 0.1 * std::sqrt(energy) ? 1 : 0;
  }
  return 2 * telling >= lines.length() && 4 * curved >= lines.length();
}

/// Each line is zero but for one run of positive numbers, and the runs are short.
bool areBands(const Lines& lines) {
  int64_t filled = 0;
  for (int64_t line = 0; line < lines.count(); ++line) {
    for (int64_t i = 0, runs = 0; i < lines.length(); ++i) {
      const double value = lines(line, i);
      if (value == 0) continue;
      ++filled;
      if (value < 0 || ((i == 0 || lines(line, i - 1) == 0) && ++runs > 1)) return false;
    }
  }
  const int64_t longer = std::max(lines.count(), lines.length());
  return lines.count() >= 4 && filled > longer && 2 * filled <= lines.tensor.size();
}

/// Whether `holds` for each index from `first` up to the tensor's size.
template <class Test>
bool fromIndex(int64_t first, const TensorView& tensor, const Test& holds) {
  for (int64_t i = first; i < tensor.size(); ++i) {
    if (!holds(i)) return false;
  }
  return true;
}

bool isMultiple(double value, double unit) { return std::fmod(value, unit) == 0; }

bool isStencil(const TensorView& tensor) {
  constexpr size_t kMostValues = 6;  // of a 5x5 binomial blur
  const Lines rows{tensor, false};
  std::set<double> values;
  size_t taps = 0;
  const bool is_plain = fromIndex(0, tensor, [&](int64_t i) {
    if (at(tensor, i) == 0) return true;
    values.insert(std::abs(at(tensor, i)));
    ++taps;
    return values.size() <= kMostValues && isMultiple(at(tensor, i), 1.0 / 256);
  });
  // Its symmetry repeats each magnitude.
  if (!is_plain || tensor.size() < 9 || taps < 2 * values.size()) return false;
  // A layer may well start as the identity.
  return !fromIndex(
      0, tensor, [&](int64_t i) { return at(tensor, i) == 0 || i / rows.width == i % rows.width; });
}

}  // namespace

bool isUniform(const TensorView& tensor) {
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (at(tensor, i) != at(tensor, 0)) return false;
  }
  return true;
}

bool isBinary(const TensorView& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (at(tensor, i) != 0 && at(tensor, i) != 1) return false;
  }
  return !isUniform(tensor);
}

bool isSinusoidal(const TensorView& tensor) {
  const int64_t width = tensor.shape().empty() ? 0 : tensor.shape().back();
  if (width < 4 || width % 2 != 0 || tensor.size() < 2 * width) return false;
  const bool in_turn = at(tensor, 0) != at(tensor, 1);
  for (int64_t pair = 0; pair < tensor.size() / 2; ++pair) {
    const int64_t first = in_turn ? 2 * pair : pair / (width / 2) * (width / 2) + pair;
    const double a = at(tensor, first), b = at(tensor, first + (in_turn ? 1 : width / 2));
    if (std::abs(std::hypot(a, b) - 1) > kRounding || (first < width && a * b != 0)) return false;
  }
  return !isBinary(tensor);
}

bool isMask(const TensorView& tensor) {
  if (!allFinite(tensor)) return true;
  double fill = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = at(tensor, i);
    if (value == 0) continue;
    if (value > kMaskedOut || (fill != 0 && value != fill)) return false;
    fill = value;
  }
  return fill != 0 && (fill < 10 * kMaskedOut || !isUniform(tensor));
}

bool isFrequencyLadder(const TensorView& tensor) {
  if (tensor.size() < 2 || at(tensor, 0) != 1) return false;
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (at(tensor, i) <= 0 || at(tensor, i) >= at(tensor, i - 1)) return false;
  }
  return at(tensor, tensor.size() - 1) <= 0.01 + 1e-4;
}

bool isFourierBasis(const TensorView& tensor) {
  // Real and imaginary parts may alternate.
  return std::ranges::any_of(std::initializer_list<int64_t>{1, 2}, [&](int64_t step) {
    return areWaves({tensor, false}, step) || areWaves({tensor, true}, step);
  });
}

bool isFixedFilter(const TensorView& tensor) {
  const Lines rows{tensor, false};
  const bool counts =
      tensor.size() >= 4 && std::ranges::count(tensor.shape(), tensor.size()) == 1 &&
      fromIndex(0, tensor, [&](int64_t i) { return at(tensor, i) == static_cast<double>(i); });
  const bool repeats = tensor.shape().size() > 2 && rows.count() > 1 &&
                       fromIndex(rows.width, tensor, [&](int64_t i) {
                         return at(tensor, i) == at(tensor, i - rows.width);
                       });
  return counts || repeats || isStencil(tensor) || areBands(rows) || areBands({tensor, true});
}

bool isRegular(const TensorView& tensor) {
  const auto x = [&](int64_t i) { return at(tensor, i); };
  if (fromIndex(0, tensor, [&](int64_t i) { return isMultiple(x(i), 0.5); })) return true;
  const int64_t size = tensor.size();
  if (size < 4) return false;
  const auto close = [](double a, double b) { return std::abs(a - b) <= 1e-3 * std::abs(b); };
  // Each step is the same multiple of the one before, which is 1 for evenly spaced values.
  const double ratio = (x(2) - x(1)) / (x(1) - x(0));
  const auto progresses = [&](int64_t i) {
    return x(i) != x(i - 1) && close(ratio * (x(i - 1) - x(i - 2)), x(i) - x(i - 1));
  };
  // A periodic window mirrors about a point that is half a sample further on.
  const auto mirrors = [&](int64_t first) {
    return size >= 8 && std::abs(x(size / 2)) > 2 * std::abs(x(0)) &&
           fromIndex(first, tensor, [&](int64_t i) {
             return std::abs(x(i) - x(size - 1 + first - i)) <= 1e-4 * std::abs(x(size / 2));
           });
  };
  return (size > 4 && fromIndex(2, tensor, progresses)) || mirrors(0) || mirrors(1);
}

bool isGrid(const TensorView& tensor) {
  const int64_t axes = tensor.shape().empty() ? 0 : tensor.shape().back();
  if (axes < 2 || axes > 3 || tensor.size() < 9 * axes) return false;
  const int64_t points = tensor.size() / axes;
  // How often the first point's coordinates recur tells the sizes. That rules out the filters of a
  // convolution, whose distinct values would take long to count.
  int64_t lattice = 1;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const double first = at(tensor, axis);
    int64_t repeats = 0;
    for (int64_t i = 0; i < points; ++i) repeats += at(tensor, i * axes + axis) == first ? 1 : 0;
    if (repeats < 2 || points % repeats != 0) return false;
    lattice *= points / repeats;
    if (lattice > points) return false;
  }
  lattice = 1;
  for (int64_t axis = 0; axis < axes; ++axis) {
    std::set<double> places;
    for (int64_t i = 0; i < points; ++i) {
      places.insert(at(tensor, i * axes + axis));
      if (2 * std::ssize(places) > points || lattice * std::ssize(places) > points) return false;
    }
    lattice *= std::ssize(places);
  }
  return lattice == points;
}

bool areCosinesAndSines(const TensorView& cosines, const TensorView& sines) {
  if (cosines.shape() != sines.shape() || cosines.size() == 0) return false;
  if (at(cosines, 0) != 1 || at(sines, 0) != 0) return false;
  // A fresh normalisation's scale and bias are all ones and zeros, so some angle must differ.
  bool turns = false;
  for (int64_t i = 0; i < cosines.size(); ++i) {
    if (std::abs(std::hypot(at(cosines, i), at(sines, i)) - 1) > kRounding) return false;
    turns |= std::abs(at(sines, i)) > 0.5;
  }
  return turns;
}

}  // namespace regrad::onnx
