#include "c_api/tensors.hpp"

#include <cstring>
#include <deque>

#include "base/dtype.hpp"
#include "base/ints.hpp"
#include "base/recycled_view.hpp"
#include "c_api/boundary.hpp"
#include "plan/views.hpp"

struct regrad_tensors {
  struct Entry {
    std::string name;
    regrad::Tensor owner{};
    regrad::Ints shape{};
    regrad::Ints strides{};
    std::vector<std::string> strings{};  ///< which end in a zero, as those of `owner` do not
    DLTensor tensor{.device = {kDLCPU, 0}};
  };
  std::deque<Entry> entries;  ///< which stay in place, for `items` to point into
  std::vector<regrad_named_tensor> items;
};

namespace regrad::c_api {
namespace {

/// DLPack's codes as numbers, since its older headers have no names for bool and float8.
constexpr std::pair<DType, uint8_t> kCodes[] = {
    {DType::int8, 0},
    {DType::int16, 0},
    {DType::int32, 0},
    {DType::int64, 0},
    {DType::uint8, 1},
    {DType::uint16, 1},
    {DType::uint32, 1},
    {DType::uint64, 1},
    {DType::float16, 2},
    {DType::float32, 2},
    {DType::float64, 2},
    {DType::bfloat16, 4},
    {DType::complex64, 5},
    {DType::complex128, 5},
    {DType::boolean, 6},
    {DType::float8_e4m3fn, 10},
    {DType::float8_e4m3fnuz, 11},
    {DType::float8_e5m2, 12},
    {DType::float8_e5m2fnuz, 13},
    {DType::float8_e8m0fnu, 14},
};

DType typeOf(const char* name, DLDataType type) {
  for (const auto& [dtype, code] : kCodes) {
    if (type.code == code && type.bits == bitsOf(dtype) && type.lanes == 1) return dtype;
  }
  fail("'{}' has the DLPack type {{code {}, bits {}, lanes {}}}, which is not supported", name,
       type.code, type.bits, type.lanes);
}

/// The entries of a Map that the thread's calls are done with.
template <class Map>
class SpareEntries {
 public:
  static SpareEntries& ofThread() {
    thread_local SpareEntries spare;
    return spare;
  }

  TensorView& addTo(Map& map, const char* name) {
    require(name != nullptr, "a tensor's name is NULL");
    name_ = name;
    require(!map.contains(name_), "'{}' is given twice", name);
    if (auto entry = entries_.extract(name_)) return map.insert(std::move(entry)).position->second;
    return map.try_emplace(name_, DType::float32, nullptr, Ints{0}).first->second;
  }

  void takeFrom(Map& map) {
    constexpr size_t kMost = 4096;
    if (entries_.size() > kMost) entries_.clear();
    entries_.merge(map);
  }

 private:
  Map entries_;
  std::string name_;
};

using SpareInputs = SpareEntries<Feed>;
using SpareBuffers = SpareEntries<std::map<std::string, MutableView>>;

/// Makes `view` the tensor, as if that were dense.
void pointAt(const regrad_named_tensor& item, TensorView& view) {
  require(item.tensor != nullptr, "the tensor '{}' is NULL", item.name);
  const DLTensor& tensor = *item.tensor;
  require(tensor.ndim >= 0 && tensor.ndim <= kMaxRank, "'{}' has {} axes; expected 0 to {}",
          item.name, tensor.ndim, kMaxRank);
  require(tensor.ndim == 0 || tensor.shape != nullptr, "the shape of '{}' is NULL", item.name);
  int32_t device = 0;  // it may be a number that this build's enum lacks
  std::memcpy(&device, &tensor.device.device_type, sizeof device);
  require(device == kDLCPU || device == kDLCUDA || device == kDLCUDAHost,
          "'{}' is on the DLPack device type {}; expected kDLCPU or kDLCUDA", item.name, device);

  const DType dtype = typeOf(item.name, tensor.dtype);
  const char* data = static_cast<const char*>(tensor.data);
  if (data != nullptr) data += tensor.byte_offset;
  try {
    view = recycledView(view, dtype, data, {tensor.shape, static_cast<size_t>(tensor.ndim)});
    if (device == kDLCUDA)
      view = TensorView::on_gpu(tensor.device.device_id, dtype, data, view.shape());
  } catch (const Error& error) {
    fail("'{}': {}", item.name, error.what());
  }
}

Ints stridesOf(const DLTensor& tensor, const Ints& shape) {
  return tensor.strides ? Ints(tensor.strides, tensor.strides + tensor.ndim) : denseStrides(shape);
}

bool isDense(const DLTensor& tensor, const Ints& shape) {
  return tensor.strides == nullptr || plan::isDense(shape, {tensor.strides, shape.size()});
}

bool isAligned(const TensorView& view) {
  return reinterpret_cast<uintptr_t>(view.address()) % bytesOf(view.dtype()) == 0;
}

Tensor gathered(const TensorView& view, const Ints& strides) {
  Tensor copy(view.dtype(), view.shape());
  const int64_t width = bytesOf(view.dtype());
  const char* from = static_cast<const char*>(view.data());
  char* to = static_cast<char*>(copy.mutable_data());
  forEachIndex(view.shape(), [&](const Index& index, int64_t position) {
    std::memcpy(to + position * width, from + offsetOf(index, strides) * width, width);
  });
  return copy;
}

/// Lists the last entry, and returns its DLTensor unless DLPack has none for it.
DLTensor* describeLast(regrad_tensors& list, DType dtype, TensorView::Kind kind) {
  regrad_tensors::Entry& entry = list.entries.back();
  const auto* found = std::ranges::find(kCodes, dtype, &std::pair<DType, uint8_t>::first);
  DLTensor* tensor = nullptr;
  if (found != std::end(kCodes) && kind == TensorView::Kind::tensor) {
    tensor = &entry.tensor;
    tensor->ndim = static_cast<int32_t>(entry.shape.size());
    tensor->dtype = {found->second, static_cast<uint8_t>(bitsOf(dtype)), 1};
    tensor->shape = entry.shape.data();
    tensor->strides = entry.strides.empty() ? nullptr : entry.strides.data();
  }
  list.items.push_back({entry.name.c_str(), tensor});
  return tensor;
}

}  // namespace

BorrowedFeed::BorrowedFeed(const regrad_named_tensor* items, size_t count, const char* argument) {
  for (const regrad_named_tensor& item : listOf(items, count, argument)) {
    TensorView& view = SpareInputs::ofThread().addTo(feed_, item.name);
    pointAt(item, view);
    if (isDense(*item.tensor, view.shape()) && isAligned(view)) continue;
    require(view.gpu() < 0, "'{}' is on a GPU, and so must be dense and aligned", item.name);
    copies_.push_back(gathered(view, stridesOf(*item.tensor, view.shape())));
    view = static_cast<const TensorView&>(copies_.back());
  }
}

BorrowedFeed::~BorrowedFeed() { SpareInputs::ofThread().takeFrom(feed_); }

BorrowedBuffers::BorrowedBuffers(const regrad_named_tensor* items, size_t count) {
  for (const regrad_named_tensor& item : listOf(items, count, "buffers")) {
    TensorView& view = SpareBuffers::ofThread().addTo(buffers_, item.name);
    pointAt(item, view);
    require(view.gpu() < 0 && isDense(*item.tensor, view.shape()),
            "the buffer for '{}' must be dense, row-major and in the CPU's memory", item.name);
  }
}

BorrowedBuffers::~BorrowedBuffers() { SpareBuffers::ofThread().takeFrom(buffers_); }

regrad_tensors* newTensors(Tensors tensors) {
  auto list = std::make_unique<regrad_tensors>();
  for (auto& [name, tensor] : tensors) {
    list->entries.push_back({name, tensor, tensor.shape(), denseStrides(tensor.shape())});
    if (tensor.kind() == Tensor::Kind::tensor && tensor.dtype() == DType::string) {
      const std::span words = tensor.values<std::string_view>();
      list->entries.back().strings = {words.begin(), words.end()};
    }
    if (DLTensor* described = describeLast(*list, tensor.dtype(), tensor.kind())) {
      described->data = tensor.mutable_data();
    }
  }
  return list.release();
}

regrad_tensors* newTensors(const std::vector<TensorInfo>& infos) {
  auto list = std::make_unique<regrad_tensors>();
  for (const TensorInfo& info : infos) {
    list->entries.push_back({info.name});
    for (const Axis& axis : info.shape) {
      const auto* size = std::get_if<int64_t>(&axis);
      list->entries.back().shape.push_back(size ? *size : -1);
    }
    DLTensor* described = describeLast(*list, info.dtype, info.kind);
    if (described && !info.has_rank) described->ndim = -1;
  }
  return list.release();
}

}  // namespace regrad::c_api

size_t regrad_tensors_count(const regrad_tensors* tensors) {
  return tensors ? tensors->items.size() : 0;
}

const regrad_named_tensor* regrad_tensors_items(const regrad_tensors* tensors) {
  return tensors ? tensors->items.data() : nullptr;
}

const DLTensor* regrad_tensors_find(const regrad_tensors* tensors, const char* name) {
  if (tensors == nullptr || name == nullptr) return nullptr;
  for (const regrad_named_tensor& item : tensors->items) {
    if (std::strcmp(item.name, name) == 0) return item.tensor;
  }
  return nullptr;
}

const char* regrad_tensors_string(const regrad_tensors* tensors, const char* name, size_t index) {
  if (tensors == nullptr || name == nullptr) return nullptr;
  for (const regrad_tensors::Entry& entry : tensors->entries) {
    if (entry.name == name && index < entry.strings.size()) return entry.strings[index].c_str();
  }
  return nullptr;
}

void regrad_tensors_free(regrad_tensors* tensors) { delete tensors; }
