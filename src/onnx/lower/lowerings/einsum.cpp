#include <cctype>

#include "onnx/lower/lowerings/common.hpp"

namespace regrad::onnx {
namespace {

/// A tensor with a label for each axis. A letter is its own code. The axes under an ellipsis are
/// ..., -2, -1, so that they line up from the right as in broadcasting, and sort before letters.
struct Labelled {
  Value value;
  Ints labels;

  int64_t axisOf(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Ints axesOf(const Ints& wanted) const {
    Ints axes;
    for (const int64_t label : wanted) axes.push_back(axisOf(label));
    return axes;
  }

  Shape sizesOf(const Ints& wanted) const { return permuted(value.shape(), axesOf(wanted)); }
  Value arranged(const Ints& order) const { return transpose(value, axesOf(order)); }
};

Ints operator+(Ints a, const Ints& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Ints within(Ints labels, const Ints& others) {
  std::erase_if(labels, [&](int64_t label) { return !contains(others, label); });
  return labels;
}

Ints without(Ints labels, const Ints& others) {
  std::erase_if(labels, [&](int64_t label) { return contains(others, label); });
  return labels;
}

constexpr std::string_view kEllipsis = "...";

Ints labelsOf(std::string_view term, int64_t ellipsisAxes) {
  Ints labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == term.find(kEllipsis)) {
      labels = labels + sequence(-ellipsisAxes, 0);
      i += kEllipsis.size() - 1;
      continue;
    }
    require(std::isalpha(static_cast<unsigned char>(term[i])) != 0,
            "'{}' is not a term of letters with at most one ellipsis", printable(term));
    labels.push_back(term[i]);
  }
  return labels;
}

/// A label that an operand repeats picks a diagonal.
Labelled takeDiagonals(Labelled x) {
  for (int64_t axis = x.value.rank() - 1; axis > 0; --axis) {
    const int64_t first = x.axisOf(x.labels[axis]);
    if (first == axis) continue;
    require(mayEqual(x.value.dim(first), x.value.dim(axis)),
            "the axes labelled '{}' differ in size", static_cast<char>(x.labels[axis]));
    const Value along = iota(x.value.graph(), x.value.dim(first), first, x.value.rank());
    x.value = squeeze(gather(x.value, along, axis), {axis});
    x.labels.erase(x.labels.begin() + axis);
  }
  return x;
}

Labelled sumAllBut(const Labelled& x, const Ints& kept) {
  const Ints axes = x.axesOf(without(x.labels, kept));
  return {squeeze(sum(x.value, axes), axes), within(x.labels, kept)};
}

/// One batched matmul: [batch, left, inner] by [batch, inner, right].
Labelled contract(Labelled a, Labelled b, const Ints& kept) {
  a = sumAllBut(a, kept + b.labels);
  b = sumAllBut(b, kept + a.labels);
  const Ints shared = within(a.labels, b.labels);
  const Ints batch = within(shared, kept);
  const Ints inner = without(shared, kept);
  const Ints left = without(a.labels, shared);
  const Ints right = without(b.labels, shared);

  const Shape batchSizes = broadcastShapes(a.sizesOf(batch), b.sizesOf(batch));
  const Shape innerSizes = broadcastShapes(a.sizesOf(inner), b.sizesOf(inner));
  const auto matrices = [&](Value x, const Shape& rows, const Shape& columns) {
    const Value whole = broadcast(x, joined(joined(batchSizes, rows), columns));
    return reshape(whole, joined(batchSizes, {countOf(rows), countOf(columns)}));
  };
  const Value product =
      matmul(matrices(a.arranged(batch + left + inner), a.sizesOf(left), innerSizes),
             matrices(b.arranged(batch + inner + right), innerSizes, b.sizesOf(right)));
  const Shape shape = joined(joined(batchSizes, a.sizesOf(left)), b.sizesOf(right));
  return {reshape(product, shape), batch + left + right};
}

std::vector<Labelled> labelOperands(std::string_view terms, const Values& inputs) {
  require(std::ranges::count(terms, ',') + 1 == std::ssize(inputs),
          "the equation must have a term for each of {} inputs", inputs.size());
  std::vector<Labelled> operands;
  for (const Value input : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Ints labels = labelsOf(term, input.rank() - std::ssize(labelsOf(term, 0)));
    require(std::ssize(labels) == input.rank(), "the term '{}' does not fit an input of {} axes",
            term, input.rank());
    operands.push_back({input, labels});
  }
  return operands;
}

/// Without an arrow, the result has the ellipsis and the letters that occur once, in order.
Ints resultLabels(const std::string& equation, const std::vector<Labelled>& operands) {
  Ints all;
  for (const Labelled& operand : operands) all = all + operand.labels;
  const int64_t ellipsisAxes = -std::ranges::min(all + Ints{0});
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) {
    Ints once = all;
    std::erase_if(once, [&](int64_t x) { return x < 0 || std::ranges::count(all, x) > 1; });
    std::ranges::sort(once);
    return sequence(-ellipsisAxes, 0) + once;
  }
  Ints result = labelsOf(std::string_view(equation).substr(arrow + 2), ellipsisAxes);
  for (const int64_t label : result) {
    require(contains(all, label) && std::ranges::count(result, label) == 1,
            "'{}' must occur in an input, and once in the result", static_cast<char>(label));
  }
  return result;
}

/// Contracts the operands from left to right.
Value einsum(const OnnxNode& node) {
  std::string equation(node.text("equation"));
  std::erase(equation, ' ');
  const std::vector<Labelled> operands =
      labelOperands(std::string_view(equation).substr(0, equation.find("->")), node.inputs());
  const Ints output = resultLabels(equation, operands);

  Labelled result = takeDiagonals(operands[0]);
  for (size_t i = 1; i < operands.size(); ++i) {
    Ints needed = output;
    for (size_t later = i + 1; later < operands.size(); ++later) {
      needed = needed + operands[later].labels;
    }
    result = contract(result, takeDiagonals(operands[i]), needed);
  }
  return sumAllBut(result, output).arranged(output);
}

constexpr Op kOps[] = {
    {"Einsum", 12, einsum, "T* | T: numbers bf16@28", "equation:string!"},
};

}  // namespace

OpTable einsumOps() { return kOps; }

}  // namespace regrad::onnx
