#include "backends/cuda/matmul.hpp"

#include <bit>

#include "ops/matmul.hpp"

namespace regrad::backends::cuda {
namespace {

using namespace nv;

constexpr int64_t kWorkspace = int64_t{32} << 20;  // what NVIDIA recommends for Hopper

/// A batch of matrices. Of the strides of a row and of a column, one is 1, and the other is at
/// least the length of the first.
struct Matrices {
  Matrices transposed() const { return {count, columns, rows, apart, leading, !byRows}; }
  Argument strides() const {
    return {"Strides", {apart, byRows ? leading : 1, byRows ? 1 : leading}};
  }

  int64_t count, rows, columns;
  int64_t apart, leading;
  bool byRows;
};

std::optional<Matrices> matricesOf(const Ints& sizes, const Ints& strides) {
  const size_t batch = sizes.size() - 2;
  const int64_t count = product(std::span(sizes).first(batch));
  const int64_t rows = sizes[batch], columns = sizes[batch + 1];
  if (product(sizes) == 0) return Matrices{count, rows, columns, 0, 1, true};
  Matrices matrices{count, rows, columns, 0, 0, true};
  for (int64_t axis = batch, inner = 1; axis-- > 0; inner *= sizes[axis]) {
    if (sizes[axis] == 1) continue;
    if (inner == 1) matrices.apart = strides[axis];
    if (strides[axis] < 0 || strides[axis] != matrices.apart * inner) return std::nullopt;
  }
  const int64_t down = strides[batch], across = strides[batch + 1];
  if ((columns == 1 || across == 1) && (rows == 1 || down >= columns)) {
    matrices.leading = rows == 1 ? columns : down;
  } else if ((rows == 1 || down == 1) && (columns == 1 || across >= rows)) {
    matrices.leading = columns == 1 ? rows : across;
    matrices.byRows = false;
  } else {
    return std::nullopt;
  }
  return matrices;
}

/// The batch as one matrix, if its rows are evenly spaced.
std::optional<Matrices> stacked(const Matrices& x) {
  if (!x.byRows || (x.count > 1 && x.apart != x.rows * x.leading)) return std::nullopt;
  return Matrices{1, x.count * x.rows, x.columns, 0, x.leading, true};
}

/// The numbers of the step's inputs that are added to the product, or 0.
struct Epilogue {
  size_t bias = 0, residual = 0;
};

// cuBLASLt also has activations, but its GELU is an approximation, and its ReLU need not keep NaN.
std::optional<Epilogue> epilogueOf(const Node& node, std::span<const Node* const> chain) {
  if (!node.is(ops::kMatmul) || !isFloat(node.dtype())) return std::nullopt;
  Epilogue epilogue;
  Value y = node.output();
  for (size_t input = 2; const Node* link : chain) {
    if (link->op().scalar != Scalar::add || link->types() != node.types() ||
        std::ranges::count(link->inputs(), y) != 1) {
      return std::nullopt;
    }
    const Value other = link->input(link->input(0) == y ? 1 : 0);
    if (plan::isLiteral(other) || other == node.output() ||
        std::ranges::count(chain, &other.node()) > 0) {
      return std::nullopt;
    }
    const bool isRow =
        other.rank() > 0 && other.dim(-1) == y.dim(-1) && product(other.sizes()) == y.dim(-1).get();
    if (isRow && epilogue.bias == 0) {
      epilogue.bias = input++;
    } else if (other.shape() == y.shape() && epilogue.residual == 0) {
      epilogue.residual = input++;
    } else {
      return std::nullopt;
    }
    y = link->output();
  }
  return epilogue;
}

/// c = a b + bias + residual
struct Product {
  Product(Array left, Array right, Array result)
      : a(std::move(left)),
        b(std::move(right)),
        c(std::move(result)),
        inA(*matricesOf(a.sizes, a.strides)),
        inB(*matricesOf(b.sizes, b.strides)),
        inC(*matricesOf(c.sizes, c.strides)) {
    if (inB.apart == 0 && stacked(inA) && stacked(inC)) {
      inA = *stacked(inA);
      inC = *stacked(inC);
    }
    inB.count = inA.count;
  }

  Array a, b, c;
  Matrices inA, inB, inC;
  std::optional<Array> bias, residual;
};

void addGenerated(Work& work, const Product& p) {
  const auto optional = [&](const std::optional<Array>& array) {
    return array ? Argument::reading(*array) : Argument(Argument::reading(p.a).type, {0});
  };
  work.call("matmul", "products",
            {Argument::reading(p.a), Argument::reading(p.b), optional(p.bias), optional(p.residual),
             Argument::writing(p.c), p.inC.rows, p.inC.columns, p.inA.columns, p.inA.strides(),
             p.inB.strides(), p.inC.strides()},
            p.inC.count * ceilDiv(p.inC.rows, kTile) * ceilDiv(p.inC.columns, kTile) * kBlock);
}

int cudaTypeOf(DType dtype) {
  if (dtype == DType::float16) return CUDA_R_16F;
  if (dtype == DType::bfloat16) return CUDA_R_16BF;
  return dtype == DType::float64 ? CUDA_R_64F : CUDA_R_32F;
}

/// One call of cublasLtMatmul. The library sees matrices by columns, so a result by rows is
/// computed as its transpose, b' a'. A bias then has an element for each of its rows, as it must.
class CublasCall {
 public:
  CublasCall(Context& context, Product product)
      : lt_(CublasLt::get()), gpu_(context.gpu), handle_(context.cublas()), p_(std::move(product)) {
    if (p_.inC.byRows) {
      std::swap(p_.a, p_.b);
      std::tie(p_.inA, p_.inB, p_.inC) =
          std::tuple(p_.inB.transposed(), p_.inA.transposed(), p_.inC.transposed());
    }
    const DType dtype = p_.c.dtype;
    const bool isDouble = dtype == DType::float64;
    const int arithmetic = isDouble                                  ? CUBLAS_COMPUTE_64F
                           : dtype == DType::float32 && context.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                     : CUBLAS_COMPUTE_32F;
    product_ = gpu_.make(lt_.destroyProduct, lt_.createProduct, arithmetic,
                         isDouble ? CUDA_R_64F : CUDA_R_32F);
    const auto turn = [](const Matrices& x) { return x.byRows ? CUBLAS_OP_T : CUBLAS_OP_N; };
    set<int32_t>(lt_.setProduct, product_, CUBLASLT_MATMUL_DESC_TRANSA, turn(p_.inA));
    set<int32_t>(lt_.setProduct, product_, CUBLASLT_MATMUL_DESC_TRANSB, turn(p_.inB));
    if (p_.bias) {
      set<uint32_t>(lt_.setProduct, product_, CUBLASLT_MATMUL_DESC_EPILOGUE,
                    CUBLASLT_EPILOGUE_BIAS);
      // Choosing an algorithm looks only at the alignment of this pointer.
      setBias(std::bit_cast<void*>(p_.bias->alignment()));
    }
    layouts_ = {layoutOf(p_.inA), layoutOf(p_.inB), layoutOf(p_.inC)};
  }

  /// Whether the library has an algorithm.
  bool choose(Work& work) {
    const Owned wishes = gpu_.make(lt_.destroyWishes, lt_.createWishes);
    const auto wish = [&](int name, int64_t value) {
      set<uint32_t>(lt_.setWish, wishes, name, value);
    };
    set<uint64_t>(lt_.setWish, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspace);
    // Partial sums are not rounded to 16 bits.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentOf(p_.a, p_.inA));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignmentOf(p_.b, p_.inB));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
         alignmentOf(p_.residual.value_or(p_.c), p_.inC));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
         std::min(alignmentOf(p_.c, p_.inC), p_.bias.value_or(p_.c).alignment()));
    int found = 0;
    const int status =
        lt_.choose.status(handle_, product_.get(), layouts_[0].get(), layouts_[1].get(),
                          layouts_[2].get(), layouts_[2].get(), wishes.get(), 1, &choice_, &found);
    if (status != 0 || found == 0 || choice_.state != 0) return false;
    workspace_ = work.scratch(DType::uint8, {static_cast<int64_t>(choice_.workspaceSize)}).at;
    return true;
  }

  int operator()(const Frame& frame) const {
    if (p_.bias) setBias(frame(p_.bias->at));
    const DType dtype = p_.c.dtype;
    return lt_.multiply.status(
        handle_, product_.get(), factorFor(dtype, true), frame(p_.a.at), layouts_[0].get(),
        frame(p_.b.at), layouts_[1].get(), factorFor(dtype, p_.residual.has_value()),
        frame(p_.residual ? p_.residual->at : p_.c.at), layouts_[2].get(), frame(p_.c.at),
        layouts_[2].get(), &choice_.algo, frame(workspace_), choice_.workspaceSize, frame.stream);
  }

 private:
  /// The library checks the size of each attribute's type.
  template <class T>
  static void set(const Entry<Handle, int, const void*, size_t>& setter, const Owned& object,
                  int name, std::type_identity_t<T> value) {
    setter(object.get(), name, static_cast<const void*>(&value), sizeof value);
  }

  void setBias(const void* address) const {
    set<const void*>(lt_.setProduct, product_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, address);
  }

  static int64_t alignmentOf(Array array, const Matrices& matrices) {
    array.at.offset |= bytesOf(array.dtype, matrices.apart);
    return array.alignment();
  }

  Owned layoutOf(const Matrices& matrices) const {
    const Matrices x = matrices.byRows ? matrices.transposed() : matrices;
    Owned layout = gpu_.make(lt_.destroyLayout, lt_.createLayout, cudaTypeOf(p_.c.dtype), x.rows,
                             x.columns, x.leading);
    if (x.count > 1) {
      set<int32_t>(lt_.setLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, x.count);
      set<int64_t>(lt_.setLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.apart);
    }
    return layout;
  }

  const CublasLt& lt_;
  Gpu& gpu_;
  Handle handle_;
  Product p_;
  Owned product_;
  std::array<Owned, 3> layouts_;
  cublasLtMatmulHeuristicResult_t choice_{};
  Address workspace_;
};

void add(Work& work, const Product& p) {
  if (p.c.count() == 0) return;
  const auto generated = [&](Work& into) { addGenerated(into, p); };
  const int64_t largest = std::max({p.inC.count, p.inC.rows, p.inC.columns, p.inA.columns});
  if (work.context().usesLibraries && isFloat(p.c.dtype) && p.inA.columns > 0 &&
      largest <= INT32_MAX) {
    CublasCall call(work.context(), p);
    if (call.choose(work)) return work.tryLibrary("cuBLASLt", std::move(call), generated);
    work.context().warnOfFallback("cuBLASLt has no algorithm for a product");
  }
  generated(work);
}

}  // namespace

bool isMatrix(Value x, const ops::Layout& layout) {
  return matricesOf(x.sizes(), layout.strides).has_value();
}

bool isEpilogue(const Node& node, std::span<const Node* const> chain) {
  return epilogueOf(node, chain).has_value();
}

void addProduct(Work& work, const Array& a, const Array& b, const Array& c) {
  add(work, {a, b, c});
}

void addMatmul(Work& work, const plan::Step& step) {
  Product p(step.inputs[0], step.inputs[1], step.outputs[0]);
  const Epilogue epilogue =
      epilogueOf(*step.nodes[0], std::span(step.nodes).subspan(1)).value_or(Epilogue());
  if (epilogue.bias > 0) p.bias = step.inputs[epilogue.bias];
  if (epilogue.residual > 0) p.residual = step.inputs[epilogue.residual];
  add(work, p);
}

}  // namespace regrad::backends::cuda
