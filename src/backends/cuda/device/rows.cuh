#pragma once

#include "scalars.cuh"

// The composites that work along the last axis, a team for each row and `n` elements at a time. An
// element is written by the thread that reads it, after the team's last fold, so a result may
// overwrite an operand.

struct Rows {
  i64 count, length, lanes;
};

template <int n>
struct Row : Team {
  explicit Row(Rows rows)
      : Team(rows.lanes, false),
        isIdle(item >= rows.count),
        begin(item * rows.length),
        length(isIdle ? 0 : rows.length) {}

  /// Calls visit(column, the wide element of each of `x`) for this lane's share.
  template <class Visit, class... T>
  void each(Visit visit, const T*... x) const {
#pragma unroll 2
    for (i64 i = lane * n; i < length; i += size * n) {
      [&](auto... packs) {
#pragma unroll
        for (int j = 0; j < n; ++j) visit(i + j, wide(packs.at[j])...);
      }(packAt<n>(x + begin + i)...);
    }
  }

  /// The same, where the calls give the elements of `y`.
  template <class Y, class Element, class... T>
  void write(Y* y, Element element, const T*... x) const {
    for (i64 i = lane * n; i < length; i += size * n) {
      [&](auto... packs) {
        storePack<n>(y + begin + i, [&](int j) { return element(i + j, wide(packs.at[j])...); });
      }(packAt<n>(x + begin + i)...);
    }
  }

  template <class Term, class T, class... More>
  Wide<T> sum(Term term, const T* x, const More*... more) const {
    Wide<T> part = 0;
    each([&](i64, auto... values) { part += term(values...); }, x, more...);
    return total(*this, part);
  }

  bool isIdle;
  i64 begin, length;
};

/// sum(exp(x)) = exp(top) (1 + others). The greatest term is kept apart, since it would round the
/// small ones away.
template <class W>
struct Exponentials {
  /// Of the first `columns` of a row, in one pass.
  template <int n, class T>
  static Exponentials of(const Row<n>& row, const T* x, i64 columns) {
    const W lowest = sizeof(W) == 4 ? W(-0x1.fffffep127) : W(-0x1.fffffffffffffp1023);
    Exponentials own = {lowest, -1};
    row.each([&](i64 i, W value) { own = joined(own, {i < columns ? value : -infinity(), 0}); }, x);
    own = row.fold(own, [](Exponentials a, Exponentials b) { return joined(a, b); });
    own.others += own.top - own.top;  // an infinity spoils the whole row
    return own;
  }

  static Exponentials joined(Exponentials a, Exponentials b) {
    const bool rises = b.top > a.top;
    const Exponentials high = rises ? b : a, low = rises ? a : b;
    return {high.top, fma(low.others + 1, exp(low.top - high.top), high.others)};
  }

  W top, others;
};

template <int n, class T>
void softmax(const T* x, T* y, Rows rows) {
  const Row<n> row(rows);
  const auto all = Exponentials<Wide<T>>::of(row, x, rows.length);
  const auto share = 1 / (1 + all.others);
  row.write(y, [&](i64, auto value) { return exp(value - all.top) * share; }, x);
}

template <int n, class T>
void softmax_grad(const T* g, const T* y, T* dx, Rows rows) {
  const Row<n> row(rows);
  const auto dot = row.sum([](auto a, auto b) { return a * b; }, g, y);
  row.write(dx, [&](i64, auto slope, auto weight) { return weight * (slope - dot); }, g, y);
}

template <int n, class T>
void log_softmax(const T* x, T* y, Rows rows) {
  const Row<n> row(rows);
  const auto all = Exponentials<Wide<T>>::of(row, x, rows.length);
  const auto logSum = log1p(all.others);
  row.write(y, [&](i64, auto value) { return value - all.top - logSum; }, x);
}

/// A label that is out of range has been reported by then, but the run goes on to its end.
template <int n, class T, class Loss>
void cross_entropy(const T* x, const i64* labels, Loss* loss, Rows rows, i64 classes) {
  const Row<n> row(rows);
  const auto all = Exponentials<Wide<T>>::of(row, x, classes);
  if (row.isIdle || row.lane != 0) return;
  const i64 label = op_clamp(labels[row.item], i64(0), classes - 1);
  loss[row.item] = as<Loss>(log1p(all.others) - (wide(x[row.begin + label]) - all.top));
}

template <int n, class T, class Loss>
void cross_entropy_grad(const Loss* g, const T* x, const i64* labels, T* dx, Rows rows, i64 classes) {
  using W = Wide<T>;
  const Row<n> row(rows);
  const auto all = Exponentials<W>::of(row, x, classes);
  if (row.isIdle) return;
  const W factor = wide(g[row.item]), share = 1 / (1 + all.others);
  const i64 label = labels[row.item];
  const auto slope = [&](i64 i, W value) {
    return i < classes ? factor * (exp(value - all.top) * share - W(i == label)) : W(0);
  };
  row.write(dx, slope, x);
}

/// Maps an element to that of the normalised row.
template <class W>
struct Normalized {
  template <int n, class T>
  Normalized(const Row<n>& row, const T* x, double epsilon, bool centres) : centre(0) {
    if (centres) centre = row.sum([](W value) { return value; }, x) / W(row.length);
    const W squares = row.sum([&](W value) { return (value - centre) * (value - centre); }, x);
    scale = W(1) / sqrt(squares / W(row.length) + W(epsilon));
  }
  W operator()(W value) const { return (value - centre) * scale; }

  W centre, scale;
};

template <int n, class T>
void normalize(const T* x, T* y, Rows rows, double epsilon, i64 centres) {
  const Row<n> row(rows);
  const Normalized<Wide<T>> normalized(row, x, epsilon, centres);
  row.write(y, [&](i64, auto value) { return normalized(value); }, x);
}

template <int n, class T>
void normalize_grad(const T* g, const T* x, T* dx, Rows rows, double epsilon, i64 centres) {
  using W = Wide<T>;
  const Row<n> row(rows);
  const Normalized<W> y(row, x, epsilon, centres);
  W shift = 0, along = 0;
  row.each([&](i64, W slope, W value) { shift += slope, along += slope * y(value); }, g, x);
  shift = centres ? total(row, shift) / W(row.length) : 0;
  along = total(row, along) / W(row.length);
  row.write(dx, [&](i64, W slope, W value) { return (slope - shift - y(value) * along) * y.scale; }, g, x);
}
