#include "backends/cuda/cudnn_graph.hpp"

namespace regrad::backends::cuda {
namespace {

using namespace nv;

constexpr int64_t kPromisedAlignment = 16;

}  // namespace

Owned CudnnGraph::create(int kind) const {
  return gpu_.make(dnn_.destroyPart, [&](Handle* part) { dnn_.createPart(kind, part); });
}

Owned CudnnGraph::describe(int kind, const std::vector<Attribute>& attributes, bool mayFail) const {
  Owned part = create(kind);
  for (const auto& [name, type, count, values] : attributes) {
    dnn_.setPart(part.get(), name, type, count, values);
  }
  const int status = dnn_.finishPart.status(part.get());
  if (!mayFail) dnn_.check("cudnnBackendFinalize", status);
  return status == 0 ? part : nullptr;
}

CudnnGraph::Tensor CudnnGraph::add(Tensor tensor, Ints* ids) {
  const bool isInner = ids == nullptr, isNumber = ids == &numberIds_;
  const int type = cudnnTypeOf(tensor.dtype);
  const int64_t rank = std::ssize(tensor.sizes), id = ++tensors_;
  tensor.descriptor =
      describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
               {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
                {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, tensor.sizes.data()},
                {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, tensor.strides.data()},
                {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id},
                {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &kPromisedAlignment},
                {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &isInner},
                {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &isNumber}});
  if (!isInner) ids->push_back(id);
  return tensor;
}

CudnnGraph::Tensor CudnnGraph::stored(DType dtype, const Ints& sizes, const Ints& strides) {
  return add({dtype, sizes, strides}, &storedIds_);
}

CudnnGraph::Tensor CudnnGraph::inner(const Ints& sizes, DType dtype) {
  return add({dtype, sizes, denseStrides(sizes)}, nullptr);
}

CudnnGraph::Tensor CudnnGraph::spare(const Ints& sizes) {
  spareOffsets_.push_back(spareBytes_);
  spareBytes_ += roundUp(bytesOf(DType::float32, product(sizes)), kBlockAlignment);
  return add({DType::float32, sizes, denseStrides(sizes)}, &spareIds_);
}

CudnnGraph::Tensor CudnnGraph::number(float value) {
  numbers_.push_back(value);
  return add({DType::float32, {1, 1, 1, 1}, {1, 1, 1, 1}}, &numberIds_);
}

void CudnnGraph::addOperation(int kind, const std::vector<std::pair<int, Owned>>& parts) {
  std::vector<Handle> handles(parts.size());
  std::vector<Attribute> attributes;
  for (size_t i = 0; i < parts.size(); ++i) {
    handles[i] = kept_.emplace_back(parts[i].second).get();
    attributes.push_back(
        {parts[i].first, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&handles[i])});
  }
  operations_.push_back(kept_.emplace_back(describe(kind, attributes)).get());
}

CudnnGraph::Tensor CudnnGraph::pointwise(std::vector<Attribute> how,
                                         const std::vector<Tensor>& operands, Tensor result) {
  constexpr std::array kOperands = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                    CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  const int arithmetic = result.dtype == DType::boolean ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
  how.push_back({CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &arithmetic});
  std::vector<std::pair<int, Owned>> parts = {
      {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
       describe(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, how)},
      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor}};
  for (size_t i = 0; i < operands.size(); ++i)
    parts.emplace_back(kOperands[i], operands[i].descriptor);
  addOperation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, parts);
  return result;
}

CudnnGraph::Tensor CudnnGraph::apply(int mode, const std::vector<Tensor>& operands, Result result) {
  return pointwise({{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode}}, operands,
                   result ? std::move(*result) : inner(operands[0].sizes));
}

CudnnGraph::Tensor CudnnGraph::index(const Tensor& x, int64_t axis) {
  return pointwise(
      {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &CUDNN_POINTWISE_GEN_INDEX},
       {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &axis}},
      {x}, inner(x.sizes, DType::int32));
}

CudnnGraph::Tensor CudnnGraph::multiply(const Tensor& a, const Tensor& b, Result result) {
  if (!result) result = inner({a.sizes[0], a.sizes[1], a.sizes[2], b.sizes[3]});
  addOperation(
      CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_MATMUL_DESC,
        describe(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                 {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &CUDNN_DATA_FLOAT}})},
       {CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor},
       {CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor},
       {CUDNN_ATTR_OPERATION_MATMUL_CDESC, result->descriptor}});
  return *result;
}

CudnnGraph::Tensor CudnnGraph::reduce(int mode, const Tensor& x) {
  Tensor result = inner({x.sizes[0], x.sizes[1], x.sizes[2], 1});
  addOperation(
      CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_REDUCTION_DESC,
        describe(CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                 {{CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &mode},
                  {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &CUDNN_DATA_FLOAT}})},
       {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor},
       {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor}});
  return result;
}

// cuDNN takes a reshape with swapped strides for a transpose.
CudnnGraph::Tensor CudnnGraph::transpose(const Tensor& x, DType dtype) {
  const Ints order = {0, 1, 3, 2};
  Tensor result = add({dtype, permuted(x.sizes, order), permuted(x.strides, order)}, nullptr);
  addOperation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
               {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor},
                {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor}});
  return result;
}

bool CudnnGraph::build() {
  const auto keep = [&](int kind, const std::vector<Attribute>& attributes) {
    return kept_.emplace_back(describe(kind, attributes, true)).get();
  };
  const auto of = [](const Handle& handle) { return static_cast<const void*>(&handle); };
  Handle graph = keep(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                      {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, of(handle_)},
                       {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                        std::ssize(operations_), of(operations_[0])}});
  if (graph == nullptr) return false;
  Handle advice =
      keep(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
           {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, of(graph)},
            {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &CUDNN_HEUR_MODE_A}});
  std::array<Handle, 4> offers{};
  for (Handle& offer : offers)
    offer = kept_.emplace_back(create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)).get();
  int64_t count = 0;
  if (advice == nullptr ||
      dnn_.getPart.status(advice, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                          offers.size(), &count, static_cast<void*>(offers.data())) != 0) {
    return false;
  }
  for (const Handle& offer : std::span(offers).first(std::min<size_t>(count, offers.size()))) {
    plan_ = describe(
        CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
        {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, of(handle_)},
         {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, of(offer)}},
        true);
    if (!plan_) continue;
    dnn_.getPart(plan_.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count,
                 &workspaceBytes_);
    return true;
  }
  return false;
}

int CudnnGraph::run(const Frame& frame, const std::vector<Address>& addresses,
                    Address workspace) const {
  Ints ids = storedIds_;
  for (const Ints& more : {spareIds_, numberIds_}) ids.insert(ids.end(), more.begin(), more.end());
  std::vector<const void*> pointers(addresses.size());
  std::ranges::transform(addresses, pointers.begin(), std::cref(frame));
  const auto* spares = static_cast<const std::byte*>(frame(workspace));
  for (const int64_t offset : spareOffsets_) pointers.push_back(spares + offset);
  for (const float& number : numbers_) pointers.push_back(&number);
  const void* scratch = spares + spareBytes_;
  const Owned pack =
      describe(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
               {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, std::ssize(ids), ids.data()},
                {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(pointers),
                 static_cast<const void*>(pointers.data())},
                {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                 static_cast<const void*>(&scratch)}});
  dnn_.setStream(handle_, frame.stream);
  return dnn_.execute.status(handle_, plan_.get(), pack.get());
}

}  // namespace regrad::backends::cuda
