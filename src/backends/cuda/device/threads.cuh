#pragma once

#include "numbers.cuh"

// Every kernel runs on a line of blocks, each a line of kBlock threads.

constexpr int kBlock = 256, kWarp = 32;

inline i64 threadNumber(i64 block = blockIdx.x) { return block * kBlock + threadIdx.x; }

/// Sizes or strides.
template <int n>
struct List {
  i64 at[n];
};

/// The job that this block belongs to, among several that share a launch. The list has the words of
/// each in turn: the end of its blocks, and then its arguments.
template <int n>
struct Job {
  Job(const List<n>& jobs, int stride) : words(jobs.at), block(blockIdx.x) {
    for (; blockIdx.x >= words[0]; words += stride) block = blockIdx.x - words[0];
  }

  /// The argument that is the low bytes of that word.
  template <class T>
  T at(int word) const {
    const union {
      i64 whole;
      T value;
    } both = {words[word]};
    return both.value;
  }

  const i64* words;
  i64 block;
};

/// Consecutive elements that one instruction loads or stores.
template <class T, int n>
struct alignas(sizeof(T) * n < 16 ? sizeof(T) * n : 16) Pack {
  T at[n];
};

template <int n, class T>
Pack<T, n> packAt(const T* x) { return *(const Pack<T, n>*)x; }

template <int n, class T>
Pack<T, n> filled(T value) {
  Pack<T, n> pack;
#pragma unroll
  for (int j = 0; j < n; ++j) pack.at[j] = value;
  return pack;
}

/// Stores element(j) for each j of the pack at `y`.
template <int n, class T, class Element>
void storePack(T* y, Element element) {
  Pack<T, n> pack;
#pragma unroll
  for (int j = 0; j < n; ++j) pack.at[j] = as<T>(element(j));
  *(Pack<T, n>*)y = pack;
}

/// The value of the thread of this warp whose number differs in the bit `distance`.
template <class T>
T exchanged(T value, int distance) {
  union {
    T whole;
    u32 words[sizeof(T) / 4];
  } both = {value};
#pragma unroll
  for (int i = 0; i < int(sizeof(T) / 4); ++i) both.words[i] = __shfl_xor_sync(~0u, both.words[i], distance);
  return both.whole;
}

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
  Team(int lanes, bool interleaved, i64 block = blockIdx.x)
      : size(lanes), stride(interleaved ? kBlock / lanes : 1) {
    const int teams = kBlock / size, thread = threadIdx.x;
    lane = interleaved ? thread / teams : thread % size;
    item = block * teams + (interleaved ? thread % teams : thread / size);
  }

  /// The team's values combined in a fixed order, for each of its lanes. The whole block must call
  /// it, idle teams too.
  template <class T, class Combine>
  T fold(T value, Combine combine, bool forAll = true) const {
    const int own = threadIdx.x, span = size * stride;
    int distance = stride;
    for (; distance < span && distance < kWarp; distance *= 2) {
      const T other = exchanged(value, distance);
      value = own & distance ? combine(other, value) : combine(value, other);
    }
    if (distance == span) return value;
    T* slots = sharedSlots<T>();
    slots[own] = value;
    __syncthreads();
    const int first = own & ~(span - distance);
    if (forAll || lane == 0) {
      value = slots[first];
      for (int i = first + distance; i < first + span; i += distance) value = combine(value, slots[i]);
    }
    __syncthreads();
    return value;
  }

  /// The same for each element of a pack, and for the first lane alone.
  template <class T, int n, class Combine>
  Pack<T, n> foldPacks(Pack<T, n> values, Combine combine) const {
    const auto each = [&](Pack<T, n> a, Pack<T, n> b) {
#pragma unroll
      for (int j = 0; j < n; ++j) a.at[j] = combine(a.at[j], b.at[j]);
      return a;
    };
    return fold(values, each, false);
  }

  int size, stride, lane;
  i64 item;
};
