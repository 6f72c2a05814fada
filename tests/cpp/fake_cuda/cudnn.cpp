// cuDNN's three convolutions, as its manual describes them. "refuse" is as in cublas.cpp.

#include <array>

#include "backends/cuda/api.hpp"
#include "base/element.hpp"
#include "base/ints.hpp"
#include "cudnn.hpp"

using namespace fake;
using namespace regrad;
using namespace regrad::backends::cuda::nv;

namespace {

// Of the algorithms on offer, 0 does not apply, 1 does not repeat its results, and 2 is the one.
constexpr int kAlgorithm = 2;
constexpr size_t kWorkspace = 3000;

/// Its axes are [samples or output channels, channels, spatial...].
struct Described : Object {
  char* in(const void* address) const { return reach(address, bytesOf(dtype, product(sizes)), 16); }

  DType dtype = DType::float32;
  Ints sizes, strides;
};
struct Image : Described {};
struct Filter : Described {};

struct Sliding : Object {
  Ints padding, strides, dilations;
  int groups = 1, math = CUDNN_DEFAULT_MATH, arithmetic = 0;
};

void describeAs(Described& tensor, int type, int rank, const int* sizes) {
  require(rank == 4 || rank == 5, "a convolution's tensor has {} axes", rank);
  tensor.dtype = cudnnType(type);
  tensor.sizes.assign(sizes, sizes + rank);
  require(product(tensor.sizes) > 0, "a tensor is empty");
}

/// The places of x, the filter and y among a call's two operands and its result.
using Roles = std::array<int, 3>;
constexpr Roles kForward = {0, 1, 2}, kInputGrad = {2, 0, 1}, kFilterGrad = {0, 2, 1};

struct Problem {
  Problem(Roles order, Handle handle, const std::array<Handle, 3>& tensors, Handle sliding)
      : roles(order),
        stream(objectAt<Cudnn>(handle).stream),
        x(objectAt<Image>(tensors[roles[0]])),
        w(objectAt<Filter>(tensors[roles[1]])),
        y(objectAt<Image>(tensors[roles[2]])),
        window(objectAt<Sliding>(sliding)) {
    Ints expected = {x.sizes[0], w.sizes[0]};
    for (size_t i = 0; i < window.strides.size(); ++i) {
      const int64_t span = (w.sizes.at(2 + i) - 1) * window.dilations[i] + 1;
      expected.push_back(1 +
                         (x.sizes.at(2 + i) + 2 * window.padding[i] - span) / window.strides[i]);
    }
    require(y.sizes == expected && x.sizes[1] == w.sizes[1] * window.groups &&
                w.sizes[0] % window.groups == 0 && x.dtype == w.dtype && x.dtype == y.dtype,
            "the tensors of a convolution do not go together");
    require(window.arithmetic == (x.dtype == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
            "the type of the arithmetic does not suit the tensors");
    figure("tf32") += x.dtype == DType::float32 && window.math != CUDNN_FMA_MATH ? 1 : 0;
  }

  void run(const std::array<const void*, 3>& addresses) const {
    std::array<const Described*, 3> tensors{};
    std::tie(tensors[roles[0]], tensors[roles[1]], tensors[roles[2]]) = std::tuple(&x, &w, &y);
    const char *first = tensors[0]->in(addresses[0]), *second = tensors[1]->in(addresses[1]);
    std::vector<double> totals(product(tensors[2]->sizes));
    const Ints terms(w.sizes.begin() + 1, w.sizes.end());
    const int64_t outGroup = w.sizes[0] / window.groups;
    forEachIndex(y.sizes, [&](const Index& out, int64_t) {
      forEachIndex(terms, [&](const Index& term, int64_t) {
        Index in = {out[0], out[1] / outGroup * w.sizes[1] + term[0]}, tap = {out[1], term[0]};
        for (size_t i = 0; i < window.strides.size(); ++i) {
          tap[2 + i] = term[1 + i];
          in[2 + i] =
              out[2 + i] * window.strides[i] + tap[2 + i] * window.dilations[i] - window.padding[i];
          if (in[2 + i] < 0 || in[2 + i] >= x.sizes[2 + i]) return;
        }
        std::array<int64_t, 3> at{};
        at[roles[0]] = offsetOf(in, x.strides);
        at[roles[1]] = offsetOf(tap, w.strides);
        at[roles[2]] = offsetOf(out, y.strides);
        totals.at(at[2]) += loadElement<double>(x.dtype, first, at[0]) *
                            loadElement<double>(x.dtype, second, at[1]);
      });
    });
    char* result = tensors[2]->in(addresses[2]);
    for (size_t i = 0; i < totals.size(); ++i) storeElement(x.dtype, result, i, totals[i]);
  }

  Roles roles;
  Handle stream;
  Image x;
  Filter w;
  Image y;
  Sliding window;
};

int rank(Roles roles, Handle handle, Handle a, Handle b, Handle window, Handle c, int room,
         int* count, cudnnConvolutionFwdAlgoPerf_t* offers) {
  return inContext([&] {
    const Problem problem(roles, handle, {a, b, c}, window);
    require(room > kAlgorithm, "there is no room for the offers");
    offers[0] = {.algo = 0, .status = kCudnnRefusal, .determinism = CUDNN_DETERMINISTIC};
    offers[1] = {.algo = 1};
    offers[2] = {.algo = kAlgorithm, .determinism = CUDNN_DETERMINISTIC};
    *count = figure("refuse") == 1 ? 1 : 3;
  });
}

int measure(Roles roles, Handle handle, Handle a, Handle b, Handle window, Handle c,
            size_t* bytes) {
  return inContext([&] {
    const Problem problem(roles, handle, {a, b, c}, window);
    *bytes = kWorkspace;
  });
}

int convolve(Roles roles, Handle handle, const void* alpha, Handle inA, const void* a, Handle inB,
             const void* b, Handle window, int algorithm, void* workspace, size_t bytes,
             const void* beta, Handle inC, void* c) {
  if (guarded([] { return figure("refuse"); }) == 2) return kCudnnRefusal;
  return inContext([&] {
    const Problem problem(roles, handle, {inA, inB, inC}, window);
    const DType scale = problem.x.dtype == DType::float64 ? DType::float64 : DType::float32;
    require(loadElement<double>(scale, alpha, 0) == 1 && loadElement<double>(scale, beta, 0) == 0,
            "the factors are not 1 and 0");
    require(algorithm == kAlgorithm && bytes >= kWorkspace, "the algorithm or workspace is wrong");
    ++figure("convolutions");
    objectAt<Stream>(problem.stream).compute([=] {
      std::memset(reach(workspace, bytes, 256), 0xff, bytes);
      problem.run({a, b, c});
    });
  });
}

}  // namespace

DType fake::cudnnType(int code) {
  return std::map<int, DType>{{CUDNN_DATA_FLOAT, DType::float32},
                              {CUDNN_DATA_DOUBLE, DType::float64},
                              {CUDNN_DATA_HALF, DType::float16},
                              {CUDNN_DATA_BFLOAT16, DType::bfloat16}}
      .at(code);
}

EXPORTED const char* cudnnGetErrorString(int status) { return describe(status); }

#define LIFETIME(name, Kind)                       \
  EXPORTED int cudnnCreate##name(Handle* made) {   \
    return inContext([&] { create<Kind>(made); }); \
  }                                                \
  EXPORTED int cudnnDestroy##name(Handle handle) { return destroy<Kind>(handle); }

LIFETIME(, Cudnn)
LIFETIME(TensorDescriptor, Image)
LIFETIME(FilterDescriptor, Filter)
LIFETIME(ConvolutionDescriptor, Sliding)

EXPORTED int cudnnSetStream(Handle handle, Handle stream) {
  return inContext([&] { objectAt<Cudnn>(handle).stream = stream; });
}

EXPORTED int cudnnSetTensorNdDescriptor(Handle handle, int type, int rank, const int* sizes,
                                        const int* strides) {
  return inContext([&] {
    describeAs(objectAt<Image>(handle), type, rank, sizes);
    objectAt<Image>(handle).strides.assign(strides, strides + rank);
  });
}

EXPORTED int cudnnSetFilterNdDescriptor(Handle handle, int type, int format, int rank,
                                        const int* sizes) {
  return inContext([&] {
    auto& filter = objectAt<Filter>(handle);
    describeAs(filter, type, rank, sizes);
    require(format == CUDNN_TENSOR_NHWC, "the double takes filters with their channels last");
    Ints order = sequence(0, rank);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    filter.strides = permuted(denseStrides(permuted(filter.sizes, order)), inverse(order));
  });
}

EXPORTED int cudnnSetConvolutionNdDescriptor(Handle handle, int rank, const int* padding,
                                             const int* strides, const int* dilations, int mode,
                                             int arithmetic) {
  return inContext([&] {
    require(mode == CUDNN_CROSS_CORRELATION && *std::min_element(padding, padding + rank) >= 0,
            "the mode or the padding is wrong");
    auto& window = objectAt<Sliding>(handle);
    window.padding.assign(padding, padding + rank);
    window.strides.assign(strides, strides + rank);
    window.dilations.assign(dilations, dilations + rank);
    window.arithmetic = arithmetic;
  });
}

EXPORTED int cudnnSetConvolutionGroupCount(Handle handle, int groups) {
  return inContext([&] { objectAt<Sliding>(handle).groups = groups; });
}

EXPORTED int cudnnSetConvolutionMathType(Handle handle, int math) {
  return inContext([&] { objectAt<Sliding>(handle).math = math; });
}

#define DIRECTION(name, roles)                                                                     \
  EXPORTED int cudnnGetConvolution##name##Algorithm_v7(                                            \
      Handle handle, Handle a, Handle b, Handle window, Handle c, int room, int* count,            \
      cudnnConvolutionFwdAlgoPerf_t* offers) {                                                     \
    return rank(roles, handle, a, b, window, c, room, count, offers);                              \
  }                                                                                                \
  EXPORTED int cudnnGetConvolution##name##WorkspaceSize(                                           \
      Handle handle, Handle a, Handle b, Handle window, Handle c, int, size_t* bytes) {            \
    return measure(roles, handle, a, b, window, c, bytes);                                         \
  }                                                                                                \
  EXPORTED int cudnnConvolution##name(Handle handle, const void* alpha, Handle inA, const void* a, \
                                      Handle inB, const void* b, Handle window, int algorithm,     \
                                      void* workspace, size_t bytes, const void* beta, Handle inC, \
                                      void* c) {                                                   \
    return convolve(roles, handle, alpha, inA, a, inB, b, window, algorithm, workspace, bytes,     \
                    beta, inC, c);                                                                 \
  }

DIRECTION(Forward, kForward)
DIRECTION(BackwardData, kInputGrad)
DIRECTION(BackwardFilter, kFilterGrad)
