#pragma once

#include "scalars.cuh"

// The ops of ops/recurrence.hpp. A block takes one sample through all times, so no step waits for
// another block, and thread i keeps the state of hidden unit i.

struct Sequence {
  i64 times, batch, hidden, reversed;

  /// The row of this block's sample, at the time of the given turn.
  i64 row(i64 turn) const { return (reversed ? times - 1 - turn : turn) * batch + blockIdx.x; }
};

/// A matrix, padded with zeros: `slices` of `share` rows, each of `packs` of four columns. The share
/// is a multiple of 4, and there is a thread for each pack of each slice.
struct Slices {
  i64 slices, share, packs;
};

/// Multiplies vectors by one matrix, as much of which as fits stays in registers.
class Multiplier {
 public:
  Multiplier(const float* matrix, Slices cut)
      : slices_(cut.slices), packs_(cut.packs), share_(threadIdx.x < slices_ * packs_ ? cut.share : 0) {
    __shared__ Four vector[kBlock + kBlock], sums[kBlock];
    operand = vector->at;
    sums_ = sums->at;
    vector[threadIdx.x] = vector[kBlock + threadIdx.x] = filled<4>(0.0f);
    const int first = threadIdx.x / packs_ * share_;
    terms_ = operand + first;
    own_ = (const Four*)matrix + first * packs_ + threadIdx.x % packs_;
#pragma unroll
    for (int k = 0; k < kHeld; ++k) held_[k] = k < share_ ? own_[k * packs_] : filled<4>(0.0f);
    __syncthreads();
  }

  /// The whole block calls it, once `operand` is written.
  void run() {
    __syncthreads();
    Four sums = filled<4>(0.0f);
    const auto addRows = [&](int k, auto row) {
      const Four terms = packAt<4>(terms_ + k);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Four weights = row(k + i);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums.at[j] = fma(terms.at[i], weights.at[j], sums.at[j]);
      }
    };
#pragma unroll
    for (int k = 0; k < kHeld; k += 4) {
      if (k < share_) addRows(k, [&](int i) { return held_[i]; });
    }
#pragma unroll 2
    for (int k = kHeld; k < share_; k += 4) addRows(k, [&](int i) { return own_[i * packs_]; });
    ((Four*)sums_)[threadIdx.x] = sums;
    __syncthreads();
  }

  float result(int column) const {
    float sum = 0;
    for (int slice = 0; slice < slices_; ++slice) sum += sums_[slice * packs_ * 4 + column];
    return sum;
  }

  float* operand;

 private:
  using Four = Pack<float, 4>;
  static constexpr int kHeld = 36;

  int slices_, packs_, share_;
  const float* terms_;
  float* sums_;
  const Four* own_;
  Four held_[kHeld];
};

/// `firstMemory` is an LSTM's c, or a GRU's h again.
template <int count, class T>
void recurrence(const T* projected, const T* bias, const T* firstH, const T* firstMemory, T* hs,
                T* inners, T* gates, const float* weights, Slices cut, Sequence s) {
  Multiplier m(weights, cut);
  const int size = s.hidden, unit = op_min<int>(threadIdx.x, size - 1);
  const bool isBusy = threadIdx.x < size;
  float h = wide(firstH[blockIdx.x * s.hidden + unit]), c = wide(firstMemory[blockIdx.x * s.hidden + unit]);
  float shifts[4], x[count];
#pragma unroll
  for (int g = 0; g < 4; ++g) shifts[g] = wide(bias[g * size + unit]);
  for (i64 turn = 0; turn < s.times; ++turn) {
    const i64 at = s.row(turn) * size + unit, first = s.row(turn) * count * size + unit;
#pragma unroll
    for (int g = 0; g < count; ++g) x[g] = wide(projected[first + g * size]);
    if (isBusy) m.operand[unit] = h;
    m.run();
    if (!isBusy) continue;
#pragma unroll
    for (int g = 0; g < count - 1; ++g) x[g] = op_sigmoid(x[g] + shifts[g] + m.result(g * size + unit));
    const float product = m.result((count - 1) * size + unit);
    if constexpr (count == 4) {
      x[3] = tanh(x[3] + shifts[3] + product);
      c = x[2] * c + x[0] * x[3];
      h = x[1] * tanh(c);
    } else {
      c = product + shifts[3];
      x[2] = tanh(x[2] + shifts[2] + x[1] * c);
      h = x[2] + x[0] * (h - x[2]);
    }
    hs[at] = as<T>(h);
    inners[at] = as<T>(c);
#pragma unroll
    for (int g = 0; g < count; ++g) gates[first + g * size] = as<T>(x[g]);
  }
}

/// `dinners` and `dgates` are null for zeros. An LSTM's `dproducts` is not used.
template <int count, class T>
void recurrence_grad(const T* dhs, const T* dinners, const T* dgates, const T* gates, const T* inners,
                     const T* memories, const T* firstMemory, T* dprojected, T* dfirst, T* dproducts,
                     const float* weights, Slices cut, Sequence s) {
  Multiplier m(weights, cut);
  const int size = s.hidden, unit = op_min<int>(threadIdx.x, size - 1);
  const bool isBusy = threadIdx.x < size;
  float direct = 0, x[count], dx[count];
  const auto slope = [](float gate) { return gate * (1 - gate); };
  for (i64 turn = s.times - 1; turn >= 0; --turn) {
    const i64 at = s.row(turn) * size + unit, first = s.row(turn) * count * size + unit;
#pragma unroll
    for (int g = 0; g < count; ++g) {
      x[g] = wide(gates[first + g * size]);
      dx[g] = dgates ? wide(dgates[first + g * size]) : 0.0f;
    }
    const float inner = wide(inners[at]), dinner = dinners ? wide(dinners[at]) : 0.0f;
    const float memory = wide(turn > 0 ? memories[s.row(turn - 1) * size + unit]
                                       : firstMemory[blockIdx.x * s.hidden + unit]);
    float dh = wide(dhs[at]), dproduct;
    if (turn < s.times - 1) m.run();
    if (!isBusy) continue;
    if (turn < s.times - 1) dh += m.result(unit);
    if constexpr (count == 4) {
      const float squashed = tanh(inner), dc = direct + dinner + dh * x[1] * (1 - squashed * squashed);
      dx[0] = (dx[0] + dc * x[3]) * slope(x[0]);
      dx[1] = (dx[1] + dh * squashed) * slope(x[1]);
      dx[2] = (dx[2] + dc * memory) * slope(x[2]);
      dproduct = dx[3] = (dx[3] + dc * x[0]) * (1 - x[3] * x[3]);
      direct = dc * x[2];
    } else {
      dh += direct;
      dx[2] = (dx[2] + dh * (1 - x[0])) * (1 - x[2] * x[2]);
      dx[0] = (dx[0] + dh * (memory - x[2])) * slope(x[0]);
      dx[1] = (dx[1] + dx[2] * inner) * slope(x[1]);
      dproduct = dinner + dx[2] * x[1];
      direct = dh * x[0];
    }
#pragma unroll
    for (int g = 0; g < count; ++g) {
      const float carried = m.operand[g * size + unit] = g < count - 1 ? dx[g] : dproduct;
      dprojected[first + g * size] = as<T>(dx[g]);
      if constexpr (count == 3) dproducts[first + g * size] = as<T>(carried);
    }
  }
  if (isBusy) dfirst[blockIdx.x * s.hidden + unit] = as<T>(direct);
}
