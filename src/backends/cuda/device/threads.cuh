#pragma once

#include "numbers.cuh"

// Every kernel runs on a line of blocks, each a line of kBlock threads.

constexpr int kBlock = 256;

inline i64 threadNumber() { return i64(blockIdx.x) * kBlock + threadIdx.x; }

/// Sizes or strides.
template <int n>
struct List {
  i64 at[n];
};

/// Consecutive elements that one instruction loads or stores.
template <class T, int n>
struct alignas(sizeof(T) * n < 16 ? sizeof(T) * n : 16) Pack {
  T at[n];
};

/// The first failure of a run. The host knows what each code means.
struct Fault {
  u64 code;
  u64 value;
};

inline void report(Fault* fault, i64 code, u64 value) {
  if (atomicCAS(&fault->code, u64(0), u64(code)) == 0) fault->value = value;
}

/// One array for all of a kernel's folds of a type, since a block has only 48 KB.
template <class T>
T* sharedSlots() {
  __shared__ T slots[kBlock];
  return slots;
}

/// The threads of a block, in teams of `size` that each work on one item. Memory is read best by
/// neighbouring threads, so where neighbours belong to different items the teams are `interleaved`.
struct Team {
  Team(int lanes, bool interleaved) : size(lanes), stride(interleaved ? kBlock / lanes : 1) {
    const int teams = kBlock / size, thread = threadIdx.x;
    lane = interleaved ? thread / teams : thread % size;
    item = i64(blockIdx.x) * teams + (interleaved ? thread % teams : thread / size);
  }

  /// The team's values combined in a fixed order, for each of its lanes. The whole block must call
  /// it, idle teams too.
  template <class T, class Combine>
  T fold(T value, Combine combine) const {
    T* slots = sharedSlots<T>();
    const int own = threadIdx.x;
    slots[own] = value;
    __syncthreads();
    for (int half = size / 2; half > 0; half /= 2) {
      if (lane < half) slots[own] = combine(slots[own], slots[own + half * stride]);
      __syncthreads();
    }
    value = slots[own - lane * stride];
    __syncthreads();
    return value;
  }

  int size, stride, lane;
  i64 item;
};
