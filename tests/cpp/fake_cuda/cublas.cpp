// cublasLtMatmul as its header describes it: D = alpha op(A) op(B) + beta C + bias, by columns.
// The setting "refuse" is 1 to offer no algorithm, and 2 to fail when one is run.

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/api.hpp"
#include "base/element.hpp"
#include "base/ints.hpp"
#include "machine.hpp"

using namespace fake;
using namespace regrad::backends::cuda::nv;
using regrad::DType;

namespace {

constexpr int kNotSupported = 15;
constexpr size_t kWorkspace = 1000;

/// Each attribute's size and value.
struct Attributes : Object {
  int64_t operator[](int name) const { return values.at(name).second; }
  std::map<int, std::pair<size_t, int64_t>> values;
};

struct Cublas : Object {};
struct Wishes : Attributes {};

struct Product : Attributes {
  int arithmetic = 0, scale = 0;
};

struct Layout : Attributes {
  int64_t batch() const { return (*this)[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]; }
  int64_t at(int64_t member, int64_t row, int64_t column) const {
    return member * (*this)[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] + column * leading + row;
  }
  char* in(const void* address, size_t alignment) const {
    return reach(address, bytesOf(dtype, at(batch() - 1, rows - 1, columns - 1) + 1), alignment);
  }

  DType dtype = DType::float32;
  int64_t rows = 0, columns = 0, leading = 0;
};

template <class T>
int set(Handle handle, int name, const void* value, size_t bytes) {
  return inContext([&] {
    auto& [size, held] = objectAt<T>(handle).values.at(name);
    require(bytes == size, "attribute {} has {} bytes, not {}", name, size, bytes);
    held = 0;
    std::memcpy(&held, value, bytes);
  });
}

struct Problem {
  Problem(Handle handle, Handle operation, const std::array<Handle, 4>& layouts)
      : product(objectAt<Product>(operation)),
        a(objectAt<Layout>(layouts[0])),
        b(objectAt<Layout>(layouts[1])),
        c(objectAt<Layout>(layouts[2])),
        d(objectAt<Layout>(layouts[3])),
        turnsA(product[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T),
        turnsB(product[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T),
        k(turnsA ? a.rows : a.columns) {
    objectAt<Cublas>(handle);
    require((turnsA ? a.columns : a.rows) == d.rows && (turnsB ? b.rows : b.columns) == d.columns &&
                (turnsB ? b.columns : b.rows) == k && c.rows == d.rows && c.columns == d.columns,
            "the matrices do not go together");
    for (const Layout& x : {a, b, c}) {
      require(x.batch() == d.batch() && x.dtype == d.dtype, "the batches or types differ");
    }
    const bool isDouble = d.dtype == DType::float64;
    const bool isTf32 = product.arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32;
    require(
        product.scale == (isDouble ? CUDA_R_64F : CUDA_R_32F) &&
            (isTf32 ? d.dtype == DType::float32
                    : product.arithmetic == (isDouble ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F)),
        "the types of the arithmetic do not suit the matrices");
    figure("tf32") += isTf32 ? 1 : 0;
  }

  double element(const char* left, const char* right, int64_t member, int64_t i, int64_t j) const {
    double sum = 0;
    for (int64_t t = 0; t < k; ++t) {
      sum += regrad::loadElement<double>(a.dtype, left,
                                         turnsA ? a.at(member, t, i) : a.at(member, i, t)) *
             regrad::loadElement<double>(b.dtype, right,
                                         turnsB ? b.at(member, j, t) : b.at(member, t, j));
    }
    return sum;
  }

  Product product;
  Layout a, b, c, d;
  bool turnsA, turnsB;
  int64_t k;
};

}  // namespace

EXPORTED const char* cublasLtGetStatusString(int status) { return describe(status); }

EXPORTED int cublasLtGetProperty(int kind, int* part) { return versionPart("cublas", kind, part); }

EXPORTED int cublasLtCreate(Handle* handle) {
  return inContext([&] {
    requireNoCapture("cublasLtCreate");
    create<Cublas>(handle);
  });
}

EXPORTED int cublasLtMatmulDescCreate(Handle* handle, int arithmetic, int scale) {
  return inContext([&] {
    auto& product = create<Product>(handle);
    product.arithmetic = arithmetic;
    product.scale = scale;
    product.values = {{CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
                      {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
                      {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, 1}},
                      {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8, 0}}};
  });
}

EXPORTED int cublasLtMatrixLayoutCreate(Handle* handle, int type, uint64_t rows, uint64_t columns,
                                        int64_t leading) {
  return inContext([&] {
    require(rows > 0 && columns > 0 && leading >= static_cast<int64_t>(rows),
            "a matrix of {} by {} has columns {} apart", rows, columns, leading);
    auto& layout = create<Layout>(handle);
    layout.dtype = std::map<int, DType>{{CUDA_R_32F, DType::float32},
                                        {CUDA_R_64F, DType::float64},
                                        {CUDA_R_16F, DType::float16},
                                        {CUDA_R_16BF, DType::bfloat16}}
                       .at(type);
    std::tie(layout.rows, layout.columns, layout.leading) = std::tuple(rows, columns, leading);
    layout.values = {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
                     {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8, 0}}};
  });
}

EXPORTED int cublasLtMatmulPreferenceCreate(Handle* handle) {
  return inContext([&] {
    auto& wishes = create<Wishes>(handle);
    wishes.values = {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8, 0}},
                     {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, {4, 7}}};
    for (int i = 0; i < 4; ++i)
      wishes.values[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i] = {4, 256};
  });
}

EXPORTED int cublasLtDestroy(Handle handle) { return destroy<Cublas>(handle); }
EXPORTED int cublasLtMatmulDescDestroy(Handle handle) { return destroy<Product>(handle); }
EXPORTED int cublasLtMatrixLayoutDestroy(Handle handle) { return destroy<Layout>(handle); }
EXPORTED int cublasLtMatmulPreferenceDestroy(Handle handle) { return destroy<Wishes>(handle); }

EXPORTED int cublasLtMatmulDescSetAttribute(Handle handle, int name, const void* value, size_t n) {
  return set<Product>(handle, name, value, n);
}

EXPORTED int cublasLtMatrixLayoutSetAttribute(Handle handle, int name, const void* value,
                                              size_t n) {
  return set<Layout>(handle, name, value, n);
}

EXPORTED int cublasLtMatmulPreferenceSetAttribute(Handle handle, int name, const void* value,
                                                  size_t n) {
  return set<Wishes>(handle, name, value, n);
}

/// The algorithm needs all of the alignment that it is promised.
EXPORTED int cublasLtMatmulAlgoGetHeuristic(Handle handle, Handle operation, Handle a, Handle b,
                                            Handle c, Handle d, Handle preference, int /*wanted*/,
                                            cublasLtMatmulHeuristicResult_t* result, int* found) {
  *found = 0;
  const int status = inContext([&] {
    const Problem problem(handle, operation, {a, b, c, d});
    if (figure("refuse") == 1) return;
    const Wishes& wishes = objectAt<Wishes>(preference);
    *result = {.workspaceSize =
                   std::min<size_t>(kWorkspace, wishes[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES])};
    for (int i = 0; i < 4; ++i)
      result->algo.data[i] = wishes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
    const uint64_t bias = problem.product[CUBLASLT_MATMUL_DESC_BIAS_POINTER];
    result->algo.data[4] = uint64_t{1} << std::countr_zero(bias | 256);
    result->algo.data[5] = result->workspaceSize;
    *found = 1;
  });
  return status == 0 && *found == 0 ? kNotSupported : status;
}

EXPORTED int cublasLtMatmul(Handle handle, Handle operation, const void* alpha, const void* a,
                            Handle inA, const void* b, Handle inB, const void* beta, const void* c,
                            Handle inC, void* d, Handle inD, const cublasLtMatmulAlgo_t* algorithm,
                            void* workspace, size_t bytes, Handle stream) {
  if (guarded([] { return figure("refuse"); }) == 2) return kNotSupported;
  return inContext([&] {
    const Problem p(handle, operation, {inA, inB, inC, inD});
    const DType dtype = p.d.dtype, scale = dtype == DType::float64 ? dtype : DType::float32;
    const auto times = regrad::loadElement<double>(scale, alpha, 0);
    const auto plus = regrad::loadElement<double>(scale, beta, 0);
    const bool hasBias = p.product[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS;
    require(bytes >= algorithm->data[5], "the workspace is too small");
    ++figure("products");
    figure("biases") += hasBias ? 1 : 0;
    objectAt<Stream>(stream).compute([=, needs = *algorithm] {
      std::memset(reach(workspace, bytes, 256), 0xff, bytes);
      const char *left = p.a.in(a, needs.data[0]), *right = p.b.in(b, needs.data[1]);
      const char* added = p.c.in(c, needs.data[2]);
      char* result = p.d.in(d, needs.data[3]);
      const auto* address = std::bit_cast<void*>(p.product[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
      const char* bias =
          hasBias ? reach(address, bytesOf(dtype, p.d.rows), needs.data[4]) : nullptr;
      regrad::forEachIndex(
          {p.d.batch(), p.d.columns, p.d.rows}, [&](const regrad::Index& at, int64_t) {
            const int64_t member = at[0], j = at[1], i = at[2];
            double y = times * p.element(left, right, member, i, j);
            if (plus != 0)
              y += plus * regrad::loadElement<double>(dtype, added, p.c.at(member, i, j));
            if (hasBias) y += regrad::loadElement<double>(dtype, bias, i);
            regrad::storeElement(dtype, result, p.d.at(member, i, j), y);
          });
    });
  });
}
