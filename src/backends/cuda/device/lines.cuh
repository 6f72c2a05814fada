#pragma once

#include "scalars.cuh"

// The primitives that work along one axis, of a tensor seen as [outer, length, inner].

struct Lines {
  i64 outer, length, inner;

  i64 count() const { return outer * inner; }
  i64 at(i64 line, i64 i) const { return (line / inner * length + i) * inner + line % inner; }
};

template <class T>
void arg_max(const T* x, i64* positions, Lines lines, i64 lanes, i64 least, i64 last) {
  struct Candidate {
    Wide<T> value;
    i64 position;
  };
  // NaN beats every number.
  const auto beats = [&](Wide<T> a, Wide<T> b) { return b == b && !(least ? a >= b : a <= b); };
  const auto better = [&](Candidate a, Candidate b) {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    if (beats(a.value, b.value)) return a;
    if (beats(b.value, a.value)) return b;
    return (a.position > b.position) == (last != 0) ? a : b;
  };
  const Team team(lanes, lines.inner > 1);
  const bool isIdle = team.item >= lines.count();
  const i64 first = lines.at(team.item, 0);
  Candidate best = {0, -1};
  for (i64 i = team.lane; !isIdle && i < lines.length; i += team.size) {
    best = better(best, {wide(x[first + i * lines.inner]), i});
  }
  best = team.fold(best, better);
  if (!isIdle && team.lane == 0) positions[team.item] = best.position;
}

template <class W> W widest(W x) { return x; }
inline double widest(float x) { return x; }

/// Each lane adds up a stretch of the line, and then goes over it again from the sum of those
/// before it. Floats are added in double.
template <class T>
void cum_sum(const T* x, T* y, Lines lines, i64 lanes, i64 exclusive, i64 reversed) {
  using W = decltype(widest(Wide<T>()));
  __shared__ W sums[kBlock];
  const Team team(lanes, lines.inner > 1);
  const i64 share = (lines.length + team.size - 1) / team.size, begin = team.lane * share;
  const i64 end = team.item < lines.count() ? op_min(begin + share, lines.length) : 0;
  const i64 first = lines.at(team.item, reversed ? lines.length - 1 : 0);
  const i64 step = reversed ? -lines.inner : lines.inner;
  W sum = 0;
  for (i64 i = begin; i < end; ++i) sum = op_add(sum, W(wide(x[first + i * step])));
  sums[threadIdx.x] = sum;
  __syncthreads();
  sum = 0;
  for (int back = team.lane; back > 0; --back) sum = op_add(sum, sums[threadIdx.x - back * team.stride]);
  for (i64 i = begin; i < end; ++i) {
    const W before = sum;
    sum = op_add(sum, W(wide(x[first + i * step])));
    y[first + i * step] = as<T>(exclusive ? before : sum);
  }
}

/// One round of a merge sort. `from` lists positions in sorted runs of `run`, and each finds its
/// place among those of the neighbouring run by bisection. In the first round it is not read.
template <class T>
void arg_sort(const T* x, const i64* from, i64* to, Lines lines, i64 run, i64 kept, i64 descending) {
  const i64 line = threadNumber() / lines.length, i = threadNumber() % lines.length;
  if (line >= lines.count()) return;
  const i64 first = lines.at(line, 0);
  const auto listed = [&](i64 k) { return run == 1 ? k : from[first + k * lines.inner]; };
  const auto less = [](Wide<T> a, Wide<T> b) { return a < b || (b != b && a == a); };
  const i64 own = listed(i);
  const Wide<T> value = wide(x[first + own * lines.inner]);
  const auto comesFirst = [&](i64 other) {
    const Wide<T> rival = wide(x[first + other * lines.inner]);
    if (less(rival, value)) return !descending;
    return less(value, rival) ? descending != 0 : other < own;
  };
  const i64 neighbour = op_min(((i / run) ^ 1) * run, lines.length);
  i64 low = neighbour, high = op_min(neighbour + run, lines.length);
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (comesFirst(listed(middle))) low = middle + 1;
    else high = middle;
  }
  const i64 place = i / (2 * run) * (2 * run) + i % run + (low - neighbour);
  if (place < kept) to[Lines{lines.outer, kept, lines.inner}.at(line, place)] = own;
}

/// Where the indices of a gather or scatter lie. They stretch over the lines that they lack.
template <int rank>
struct Picks {
  i64 count, stride;  ///< along the axis
  List<rank> sizes, strides;

  i64 first(i64 line) const {
    i64 offset = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      offset += line % sizes.at[axis] * strides.at[axis];
      line /= sizes.at[axis];
    }
    return offset + line * strides.at[0];
  }
};

/// An index as a position, or -1 after reporting the fault.
inline i64 checked(i64 index, i64 length, Fault* fault, i64 code) {
  if (index >= -length && index < length) return index < 0 ? index + length : index;
  report(fault, code, index);
  return -1;
}

template <int n, class T, class Index, int rank>
void gather(const T* x, const Index* indices, T* y, Lines lines, Picks<rank> picks, Fault* fault,
            i64 code) {
  const i64 own = threadNumber() * n, row = own / lines.inner, column = own - row * lines.inner;
  const i64 outer = row / picks.count, pick = row - outer * picks.count;
  if (outer >= lines.outer) return;
  const i64 index = indices[picks.first(outer * lines.inner + column) + pick * picks.stride];
  const i64 i = checked(index, lines.length, fault, code);
  x += (outer * lines.length + i) * lines.inner + column;
  *(Pack<T, n>*)(y + own) = i >= 0 ? packAt<n>(x) : filled<n>(T());
}

/// Sorts the picks by position, and equal ones by turn, with a team for each. `runs` has the number
/// of equal ones where the first of them stands in `order`, and else 0.
template <class Index>
void rank_picks(const Index* indices, i32* order, i32* runs, i64 picks, i64 length, i64 lanes,
                Fault* fault, i64 code) {
  const Team team(lanes, false);
  const bool isBusy = team.item < picks;
  const auto position = [&](i64 pick) { return indices[pick] + (indices[pick] < 0 ? length : 0); };
  const i64 own = isBusy ? position(team.item) : 0;
  i32 lower = 0, earlier = 0, equal = 0;
#pragma unroll 4
  for (i32 pick = team.lane; pick < i32(picks); pick += team.size) {
    const i64 other = position(pick);
    lower += other < own;
    equal += other == own;
    earlier += other == own && pick < team.item;
  }
  lower = total(team, lower), earlier = total(team, earlier), equal = total(team, equal);
  if (!isBusy || team.lane != 0) return;
  order[lower + earlier] = team.item;
  runs[lower + earlier] = checked(indices[team.item], length, fault, code) >= 0 && earlier == 0 ? equal : 0;
}

/// A scatter whose indices are the same for all lines, after `rank_picks`.
template <int n, class T, class Index, class Combine>
void scatter_rows(const Index* indices, const i32* order, const i32* runs, const T* updates, T* y,
                  Lines lines, i64 picks, Combine combine) {
  const i64 own = threadNumber() * n, row = own / lines.inner, column = own - row * lines.inner;
  const i64 outer = row / picks, rank = row - outer * picks;
  if (outer >= lines.outer || runs[rank] == 0) return;
  const i64 index = indices[order[rank]];
  y += (outer * lines.length + index + (index < 0 ? lines.length : 0)) * lines.inner + column;
  updates += outer * picks * lines.inner + column;
  Pack<T, n> whole = packAt<n>(y);
#pragma unroll 8
  for (i32 i = 0, count = runs[rank]; i < count; ++i) {
    const Pack<T, n> update = packAt<n>(updates + order[rank + i] * lines.inner);
#pragma unroll
    for (int j = 0; j < n; ++j) whole.at[j] = combine(update.at[j], whole.at[j]);
  }
  *(Pack<T, n>*)y = whole;
}

/// Combines the updates into `y`. The positions of a line are dealt among `parts` threads, a power
/// of two, and each goes through all of the picks in order. So there are no atomics, and the result
/// is the same in every run.
template <class T, class Index, int rank, class Combine>
void scatter(const Index* indices, const T* updates, T* y, Lines lines, Picks<rank> picks, i64 parts,
             Fault* fault, i64 code, Combine combine) {
  const i64 line = threadNumber() % lines.count(), part = threadNumber() / lines.count();
  if (part >= parts) return;
  indices += picks.first(line);
  updates += Lines{lines.outer, picks.count, lines.inner}.at(line, 0);
  y += lines.at(line, 0);
  for (i64 pick = 0; pick < picks.count; ++pick) {
    const i64 i = checked(indices[pick * picks.stride], lines.length, fault, code);
    if (i < 0 || (i & (parts - 1)) != part) continue;
    y[i * lines.inner] = combine(updates[pick * lines.inner], y[i * lines.inner]);
  }
}
