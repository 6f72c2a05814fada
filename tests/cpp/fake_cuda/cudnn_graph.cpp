// cuDNN's graph interface, as an interpreter. It runs any graph, where the real one runs only the
// forms that it knows. So it keeps a record of the descriptors, which a test puts to the real one.
// The setting "refuse" is 1 to make no plan, and 2 to fail when one is run.

#include <fmt/format.h>

#include <bit>
#include <numeric>

#include "backends/cuda/api.hpp"
#include "base/element.hpp"
#include "base/ints.hpp"
#include "cudnn.hpp"

using namespace fake;
using namespace regrad;
using namespace regrad::backends::cuda::nv;

namespace {

struct Part : Object {
  int64_t operator[](int name) const { return attributes.at(name).at(0); }
  const Part& part(int name) const { return *parts.at(name).at(0); }

  int kind = 0;
  int64_t number = 0;
  bool isFinished = false;
  std::map<int, Ints> attributes;
  std::map<int, std::vector<std::shared_ptr<const Part>>> parts;
  std::string record;
};

/// A line for each finished descriptor: number kind name:type:value,value...
std::string& record() {
  static auto& text = *new std::string;
  return text;
}

/// The values of a run, each dense in row-major order.
class Interpreter {
 public:
  Interpreter(std::map<int64_t, void*> addresses, const std::map<int64_t, float>& numbers)
      : addresses_(std::move(addresses)) {
    for (const auto& [id, number] : numbers) values_[id] = {number};
  }

  void run(const Part& op) {
    if (op.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) return multiply(op);
    if (op.kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) return apply(op);
    if (op.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) return reduce(op);
    const Part &x = op.part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC),
               &y = op.part(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    const Ints order = {0, 1, 3, 2};
    require(sizes(y) == permuted(sizes(x), order) && strides(y) == permuted(strides(x), order),
            "a reshape is no transpose");
    const float* from = read(x);
    const Ints steps = permuted(denseStrides(sizes(x)), order);
    write(y, [&](const Index& at, int64_t) { return from[offsetOf(at, steps)]; });
  }

 private:
  static const Ints& sizes(const Part& x) { return x.attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS); }
  static const Ints& strides(const Part& x) { return x.attributes.at(CUDNN_ATTR_TENSOR_STRIDES); }
  static DType typeOf(const Part& x) { return cudnnType(x[CUDNN_ATTR_TENSOR_DATA_TYPE]); }

  char* memoryOf(const Part& x) const {
    int64_t extent = 1;
    for (size_t i = 0; i < sizes(x).size(); ++i) extent += (sizes(x)[i] - 1) * strides(x)[i];
    return reach(addresses_.at(x[CUDNN_ATTR_TENSOR_UNIQUE_ID]), bytesOf(typeOf(x), extent),
                 x[CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT]);
  }

  const float* read(const Part& x) {
    std::vector<float>& values = values_[x[CUDNN_ATTR_TENSOR_UNIQUE_ID]];
    if (values.empty()) {
      const char* memory = memoryOf(x);
      const DType dtype = typeOf(x);
      forEachIndex(sizes(x), [&](const Index& at, int64_t) {
        values.push_back(loadElement<float>(dtype, memory, offsetOf(at, strides(x))));
      });
    }
    return values.data();
  }

  void write(const Part& y, const std::function<float(const Index&, int64_t)>& element) {
    std::vector<float>& values = values_[y[CUDNN_ATTR_TENSOR_UNIQUE_ID]];
    char* memory = y[CUDNN_ATTR_TENSOR_IS_VIRTUAL] != 0 ? nullptr : memoryOf(y);
    const DType dtype = memory != nullptr ? typeOf(y) : DType::float32;
    forEachIndex(sizes(y), [&](const Index& at, int64_t position) {
      values.push_back(element(at, position));
      if (memory != nullptr) storeElement(dtype, memory, offsetOf(at, strides(y)), values.back());
    });
  }

  void multiply(const Part& op) {
    const Part &a = op.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
               &b = op.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    const int64_t m = sizes(a)[2], k = sizes(a)[3], n = sizes(b)[3];
    require(sizes(b)[2] == k, "two matrices do not go together");
    const float *left = read(a), *right = read(b);
    write(op.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC), [&](const Index& at, int64_t position) {
      float sum = 0;
      for (int64_t i = 0; i < k; ++i)
        sum += left[position / n * k + i] * right[(position / (m * n) * k + i) * n + at[3]];
      return sum;
    });
  }

  void apply(const Part& op) {
    const Part& x = op.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const Part& other = op.parts.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
                            ? op.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
                            : x;
    const float *first = read(x), *second = read(other);
    const Ints steps = broadcastStrides(sizes(other));
    const Part& how = op.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const int64_t mode = how[CUDNN_ATTR_POINTWISE_MODE];
    const float* chosen = mode == CUDNN_POINTWISE_BINARY_SELECT
                              ? read(op.part(CUDNN_ATTR_OPERATION_POINTWISE_TDESC))
                              : nullptr;
    write(op.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC), [&](const Index& at, int64_t position) {
      const float a = first[position], b = second[offsetOf(at, steps)];
      switch (mode) {
        case CUDNN_POINTWISE_ADD: return a + b;
        case CUDNN_POINTWISE_SUB: return a - b;
        case CUDNN_POINTWISE_MUL: return a * b;
        case CUDNN_POINTWISE_DIV: return a / b;
        case CUDNN_POINTWISE_EXP: return std::exp(a);
        case CUDNN_POINTWISE_LOG: return std::log(a);
        case CUDNN_POINTWISE_IDENTITY: return a;
        case CUDNN_POINTWISE_CMP_GE: return a >= b ? 1.0F : 0.0F;
        case CUDNN_POINTWISE_GEN_INDEX:
          return static_cast<float>(at[how[CUDNN_ATTR_POINTWISE_AXIS]]);
        case CUDNN_POINTWISE_BINARY_SELECT: return chosen[position] != 0 ? a : b;
        default: fail("the double lacks function {}", mode);
      }
    });
  }

  void reduce(const Part& op) {
    const Part& x = op.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    const bool adds = op.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)[CUDNN_ATTR_REDUCTION_OPERATOR] ==
                      CUDNN_REDUCE_TENSOR_ADD;
    const float* all = read(x);
    write(op.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC), [&](const Index&, int64_t row) {
      const std::span line(all + row * sizes(x)[3], sizes(x)[3]);
      return adds ? std::accumulate(line.begin(), line.end(), 0.0F) : std::ranges::max(line);
    });
  }

  std::map<int64_t, void*> addresses_;
  std::map<int64_t, std::vector<float>> values_;
};

const auto& operationsOf(const Part& plan) {
  return plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
      .part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
      .parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
}

/// A gradient that ends in a product, and so does not add up dq in memory, stores a 16-bit square.
int64_t workspaceOf(const Part& plan) {
  constexpr int64_t kLeast = 5000;
  const auto& operations = operationsOf(plan);
  const Part& last = *operations.back();
  if (operations[0]->kind == last.kind || last.kind != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
    return kLeast;
  return kLeast + 2 * product(last.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC)
                                  .attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS));
}

/// What cudnn-frontend demands of attention's 16-bit operands.
void checkHeads(const Part& tensor) {
  if (tensor[CUDNN_ATTR_TENSOR_IS_VIRTUAL] != 0 ||
      !isHalf(cudnnType(tensor[CUDNN_ATTR_TENSOR_DATA_TYPE])))
    return;
  const Ints& strides = tensor.attributes.at(CUDNN_ATTR_TENSOR_STRIDES);
  const auto isAskew = [](int64_t stride) { return stride <= 0 || stride % 8 != 0; };
  require(std::min(strides[2], strides[3]) == 1 && std::ranges::count_if(strides, isAskew) == 1,
          "the rows of a tensor are not dense and aligned: {}", toString(strides));
}

std::shared_ptr<const Part> finished(Handle handle) {
  require(objectAt<Part>(handle).isFinished, "a descriptor is used before it is finished");
  return std::static_pointer_cast<const Part>(objects().at(handle));
}

}  // namespace

EXPORTED int cudnnGetProperty(int kind, int* part) { return versionPart("cudnn", kind, part); }

EXPORTED const char* fake_descriptors() { return record().c_str(); }

EXPORTED int cudnnBackendCreateDescriptor(int kind, Handle* handle) {
  return inContext([&] {
    auto& part = create<Part>(handle);
    part.kind = kind;
    part.number = ++figure("descriptors");
    part.record = fmt::format("{} {}", part.number, kind);
  });
}

EXPORTED int cudnnBackendDestroyDescriptor(Handle handle) { return destroy<Part>(handle); }

EXPORTED int cudnnBackendSetAttribute(Handle handle, int name, int type, int64_t count,
                                      const void* values) {
  return inContext([&] {
    auto& part = objectAt<Part>(handle);
    require(!part.isFinished, "a finished descriptor is changed");
    const bool isWide = contains(
        {CUDNN_TYPE_HANDLE, CUDNN_TYPE_INT64, CUDNN_TYPE_VOID_PTR, CUDNN_TYPE_BACKEND_DESCRIPTOR},
        type);
    const DType element = isWide                       ? DType::int64
                          : type == CUDNN_TYPE_BOOLEAN ? DType::boolean
                                                       : DType::int32;
    Ints& list = part.attributes[name];
    for (int64_t i = 0; i < count; ++i) {
      list.push_back(loadElement<int64_t>(element, values, i));
      if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) continue;
      list.back() =
          part.parts[name].emplace_back(finished(std::bit_cast<Handle>(list.back())))->number;
    }
    part.record += fmt::format(" {}:{}:{}", name, type, fmt::join(list, ","));
  });
}

EXPORTED int cudnnBackendFinalize(Handle handle) {
  return guarded([&] {
    auto& part = objectAt<Part>(handle);
    if (part.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      requireNoCapture("making a plan");
      if (figure("refuse") == 1) return kCudnnRefusal;
    } else if (part.kind != CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) {
      record() += part.record + "\n";
    }
    if (part.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR) checkHeads(part);
    part.isFinished = true;
    return 0;
  });
}

EXPORTED int cudnnBackendGetAttribute(Handle handle, int name, int /*type*/, int64_t /*room*/,
                                      int64_t* count, void* values) {
  return inContext([&] {
    const std::shared_ptr<const Part> part = finished(handle);
    *count = 1;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
      *static_cast<int64_t*>(values) = workspaceOf(*part);
      return;
    }
    auto& offer = objectAt<Part>(*static_cast<Handle*>(values));
    offer.parts[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH] =
        part->parts.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    offer.isFinished = true;
  });
}

EXPORTED int cudnnBackendExecute(Handle handle, Handle plan, Handle variant) {
  if (guarded([] { return figure("refuse"); }) == 2) return kCudnnRefusal;
  return inContext([&] {
    const auto operations = operationsOf(*finished(plan));
    const int64_t bytes = workspaceOf(*finished(plan));
    const Part& pack = *finished(variant);
    const Ints& ids = pack.attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const Ints& pointers = pack.attributes.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    require(ids.size() == pointers.size(), "there are {} addresses for {} tensors", pointers.size(),
            ids.size());
    std::map<int64_t, void*> addresses;
    for (size_t i = 0; i < ids.size(); ++i) addresses[ids[i]] = std::bit_cast<void*>(pointers[i]);
    std::map<int64_t, float> numbers;  // which are read at once, from the host
    for (const auto& operation : operations) {
      if (!operation->parts.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)) continue;
      const Part& tensor = operation->part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
      const int64_t id = tensor[CUDNN_ATTR_TENSOR_UNIQUE_ID];
      if (tensor[CUDNN_ATTR_TENSOR_IS_BY_VALUE] != 0)
        numbers[id] = *static_cast<float*>(addresses.at(id));
    }
    ++figure("attentions");
    const auto* workspace = std::bit_cast<void*>(pack[CUDNN_ATTR_VARIANT_PACK_WORKSPACE]);
    objectAt<Stream>(objectAt<Cudnn>(handle).stream).compute([=] {
      std::memset(reach(workspace, bytes, 256), 0xff, bytes);
      Interpreter interpreter(addresses, numbers);
      for (const auto& operation : operations) interpreter.run(*operation);
    });
  });
}
