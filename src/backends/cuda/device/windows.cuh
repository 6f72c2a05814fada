#pragma once

#include "scalars.cuh"

// Windows and pooling on channels-last tensors. base/window.hpp defines the window.

template <int rank>
struct Window {
  i64 inputs, outputs, tapCount;  ///< the products of the lists
  List<rank> input, output, taps, strides, dilations, padBefore;

  /// The input position that `tap` of output position `to` reads, or -1.
  i64 source(i64 to, i64 tap) const {
    i64 from = 0, scale = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const i64 at = to % output.at[axis] * strides.at[axis] +
                     tap % taps.at[axis] * dilations.at[axis] - padBefore.at[axis];
      if (at < 0 || at >= input.at[axis]) return -1;
      from += at * scale;
      scale *= input.at[axis];
      to /= output.at[axis];
      tap /= taps.at[axis];
    }
    return from;
  }

  /// The output position whose `tap` reads input position `from`, or -1.
  i64 target(i64 from, i64 tap) const {
    i64 to = 0, scale = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const i64 reach =
          from % input.at[axis] + padBefore.at[axis] - tap % taps.at[axis] * dilations.at[axis];
      const i64 at = reach / strides.at[axis];
      if (reach < 0 || at * strides.at[axis] != reach || at >= output.at[axis]) return -1;
      to += at * scale;
      scale *= output.at[axis];
      from /= input.at[axis];
      tap /= taps.at[axis];
    }
    return to;
  }

  /// Calls visit(tap, position) for each input position that output `position` reads or, `backward`,
  /// for each output position that reads input `position`.
  template <bool backward, class Visit>
  void each(i64 position, Visit visit) const {
    List<rank> first, end, origin;
#pragma unroll
    for (int axis = rank - 1; axis >= 0; --axis) {
      const i64 size = (backward ? input : output).at[axis], own = position % size;
      const i64 step = (backward ? strides : dilations).at[axis];
      position /= size;
      // The outputs whose windows span this input, or the taps that fall inside the input.
      const i64 from = backward ? own + padBefore.at[axis] : padBefore.at[axis] - own * strides.at[axis];
      const i64 low = backward ? from - (taps.at[axis] - 1) * dilations.at[axis] : from;
      const i64 high = backward ? from : from + input.at[axis] - 1;
      origin.at[axis] = from;
      first.at[axis] = low > 0 ? quotient(low + step - 1, step) : 0;
      end.at[axis] = op_min(high < 0 ? 0 : quotient(high, step) + 1, (backward ? output : taps).at[axis]);
    }
    walk<backward, 0>(first, end, origin, 0, 0, visit);
  }

  static i64 quotient(i64 a, i64 b) { return b == 1 ? a : b == 2 ? a >> 1 : a / b; }

  template <bool backward, int axis, class Visit>
  void walk(const List<rank>& first, const List<rank>& end, const List<rank>& origin, i64 tap,
            i64 position, Visit visit) const {
    if constexpr (axis == rank) {
      visit(tap, position);
    } else {
#pragma unroll 1
      for (i64 i = first.at[axis]; i < end.at[axis]; ++i) {
        const i64 reach = backward ? origin.at[axis] - i * strides.at[axis] : i * dilations.at[axis];
        const i64 own = backward ? quotient(reach, dilations.at[axis]) : i;
        if (own * dilations.at[axis] != reach) continue;
        const i64 next = backward ? position * output.at[axis] + i
                                  : position * input.at[axis] + reach - origin.at[axis];
        walk<backward, axis + 1>(first, end, origin, tap * taps.at[axis] + own, next, visit);
      }
    }
  }
};

/// The `n` channels of one pixel of a result that this thread makes. The result is the window's
/// output or, `backward`, its input.
template <int n, bool backward, int rank>
struct Stencil {
  Stencil(const Window<rank>& window, i64 channelCount) : w(window), channels(channelCount) {
    const i64 pixel = threadNumber() * n / channels, own = backward ? w.inputs : w.outputs;
    place = threadNumber() * n;
    channel = place - pixel * channels;
    sample = pixel / own;
    position = pixel - sample * own;
  }

  /// Calls visit(tap, position, place) for each pixel of the operand that the window joins it to.
  template <class Visit>
  void each(Visit visit) const {
    const i64 start = sample * (backward ? w.outputs : w.inputs) * channels + channel;
    w.template each<backward>(position, [&](i64 tap, i64 other) { visit(tap, other, start + other * channels); });
  }

  /// Stores in `y` the sum of the packs that term(tap, position, place, sums) adds.
  template <class T, class Term>
  void addUp(T* y, Term term) const {
    auto sums = filled<n>(Wide<T>(0));
    each([&](i64 tap, i64 other, i64 at) { term(tap, other, at, sums.at); });
    storePack<n>(y + place, [&](int j) { return sums.at[j]; });
  }

  const Window<rank>& w;
  i64 channels, place, channel, sample, position;
};

template <int n, bool backward, class T, int rank>
void sum_pool(const T* x, T* y, i64 count, i64 channels, Window<rank> w) {
  if (threadNumber() * n >= count) return;
  Stencil<n, backward, rank>(w, channels).addUp(y, [&](i64, i64, i64 at, Wide<T>* sums) {
    const auto terms = packAt<n>(x + at);
#pragma unroll
    for (int j = 0; j < n; ++j) sums[j] = op_add(sums[j], wide(terms.at[j]));
  });
}

template <int n, class T, int rank>
void max_pool(const T* x, T* y, i32* positions, i64 count, i64 channels, Window<rank> w) {
  if (threadNumber() * n >= count) return;
  const Stencil<n, false, rank> stencil(w, channels);
  auto best = filled<n>(as<T>(-infinity()));
  auto where = filled<n>(i32(0));
  bool isFirst = true;
  stencil.each([&](i64, i64 position, i64 at) {
    const auto rivals = packAt<n>(x + at);
#pragma unroll
    for (int j = 0; j < n; ++j) {
      const Wide<T> top = wide(best.at[j]);
      if (!isFirst && (wide(rivals.at[j]) <= top || top != top)) continue;
      best.at[j] = rivals.at[j];
      where.at[j] = position;
    }
    isFirst = false;
  });
  *(Pack<T, n>*)(y + stencil.place) = best;
  *(Pack<i32, n>*)(positions + stencil.place) = where;
}

/// Each position must lie in its own window.
template <int n, class T, int rank>
void max_pool_grad(const T* dy, const i32* positions, T* dx, i64 count, i64 channels, Window<rank> w) {
  if (threadNumber() * n >= count) return;
  const Stencil<n, true, rank> stencil(w, channels);
  stencil.addUp(dx, [&](i64, i64, i64 at, Wide<T>* sums) {
    const auto terms = packAt<n>(dy + at);
    const auto where = packAt<n>(positions + at);
#pragma unroll
    for (int j = 0; j < n; ++j) sums[j] += where.at[j] == stencil.position ? wide(terms.at[j]) : 0;
  });
}
