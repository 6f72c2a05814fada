#pragma once

#include "scalars.cuh"

// The composites that work along the last axis, a team for each row. An element is written by the
// thread that reads it, after the team's last fold, so a result may overwrite an operand.

struct Rows {
  i64 count, length, lanes;
};

struct Row : Team {
  explicit Row(Rows rows)
      : Team(rows.lanes, false),
        isIdle(item >= rows.count),
        begin(item * rows.length),
        end(isIdle ? 0 : begin + rows.length) {}

  /// Calls visit(position in the tensor) for this lane's share.
  template <class Visit>
  void each(Visit visit) const {
    for (i64 i = begin + lane; i < end; i += size) visit(i);
  }

  template <class Term>
  auto sum(Term term) const {
    decltype(term(0)) part = 0;
    each([&](i64 i) { part += term(i); });
    return total(*this, part);
  }

  template <class Term>
  auto mean(Term term) const {
    return sum(term) / decltype(term(0))(end - begin);
  }

  template <class T>
  Wide<T> greatest(const T* x) const {
    Wide<T> top = -infinity();
    each([&](i64 i) { top = op_max(top, wide(x[i])); });
    return fold(top, [](Wide<T> a, Wide<T> b) { return op_max(a, b); });
  }

  /// log(sum(exp(x - top))). One term is 1, and would round the small ones away.
  template <class T>
  Wide<T> logSum(const T* x, Wide<T> top) const {
    using W = Wide<T>;
    W others = 0, ties = 0;
    each([&](i64 i) {
      const W shifted = wide(x[i]) - top;
      if (shifted == 0) ties += 1;
      else others += exp(shifted);
    });
    others = total(*this, others);
    return log1p(others + (total(*this, ties) - 1));
  }

  bool isIdle;
  i64 begin, end;
};

template <class T>
void softmax(const T* x, T* y, Rows rows) {
  const Row row(rows);
  const auto top = row.greatest(x);
  const auto term = [&](i64 i) { return exp(wide(x[i]) - top); };
  const auto sum = row.sum(term);
  row.each([&](i64 i) { y[i] = as<T>(term(i) / sum); });
}

template <class T>
void softmax_grad(const T* g, const T* y, T* dx, Rows rows) {
  const Row row(rows);
  const auto dot = row.sum([&](i64 i) { return wide(g[i]) * wide(y[i]); });
  row.each([&](i64 i) { dx[i] = as<T>(wide(y[i]) * (wide(g[i]) - dot)); });
}

template <class T>
void log_softmax(const T* x, T* y, Rows rows) {
  const Row row(rows);
  const auto top = row.greatest(x);
  const auto logSum = row.logSum(x, top);
  row.each([&](i64 i) { y[i] = as<T>(wide(x[i]) - top - logSum); });
}

/// A label that is out of range has been reported by then, but the run goes on to its end.
template <class T>
void cross_entropy(const T* x, const i64* labels, T* loss, Rows rows) {
  const Row row(rows);
  const auto top = row.greatest(x);
  const auto logSum = row.logSum(x, top);
  if (row.isIdle || row.lane != 0) return;
  const i64 label = op_clamp(labels[row.item], i64(0), rows.length - 1);
  loss[row.item] = as<T>(logSum - (wide(x[row.begin + label]) - top));
}

template <class T>
void cross_entropy_grad(const T* g, const T* x, const i64* labels, T* dx, Rows rows) {
  const Row row(rows);
  const auto top = row.greatest(x);
  const auto term = [&](i64 i) { return exp(wide(x[i]) - top); };
  const auto sum = row.sum(term);
  if (row.isIdle) return;
  const auto factor = wide(g[row.item]);
  const i64 label = labels[row.item];
  row.each([&](i64 i) { dx[i] = as<T>(factor * (term(i) / sum - (i - row.begin == label))); });
}

/// Element i of the normalised row.
template <class T>
struct Normalized {
  using W = Wide<T>;

  Normalized(const Row& row, const T* values, double epsilon, bool centres) : x(values), centre(0) {
    if (centres) centre = row.mean([&](i64 i) { return wide(x[i]); });
    const W variance = row.mean([&](i64 i) { return (wide(x[i]) - centre) * (wide(x[i]) - centre); });
    scale = W(1) / sqrt(variance + W(epsilon));
  }
  W operator()(i64 i) const { return (wide(x[i]) - centre) * scale; }

  const T* x;
  W centre, scale;
};

template <class T>
void normalize(const T* x, T* y, Rows rows, double epsilon, i64 centres) {
  const Row row(rows);
  const Normalized<T> normalized(row, x, epsilon, centres);
  row.each([&](i64 i) { y[i] = as<T>(normalized(i)); });
}

template <class T>
void normalize_grad(const T* g, const T* x, T* dx, Rows rows, double epsilon, i64 centres) {
  const Row row(rows);
  const Normalized<T> y(row, x, epsilon, centres);
  const Wide<T> shift = centres ? row.mean([&](i64 i) { return wide(g[i]); }) : 0;
  const Wide<T> along = row.mean([&](i64 i) { return wide(g[i]) * y(i); });
  row.each([&](i64 i) { dx[i] = as<T>((wide(g[i]) - shift - y(i) * along) * y.scale); });
}
