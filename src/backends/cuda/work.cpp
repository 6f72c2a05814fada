#include "backends/cuda/work.hpp"

#include <bit>

#include "base/element.hpp"
#include "base/memory.hpp"

namespace regrad::backends::cuda {
namespace {

Argument pointer(std::string type, Address address, bool writes) {
  Argument argument(std::move(type) + "*", {0});
  argument.addresses = {{0, address}};
  argument.writes = writes;
  return argument;
}

std::string listOf(const std::vector<Argument>& arguments, bool withTypes) {
  std::string text;
  for (size_t i = 0; i < arguments.size(); ++i) {
    text += fmt::format("{}{}a{}", i > 0 ? ", " : "", withTypes ? arguments[i].type + " " : "", i);
  }
  return text;
}

}  // namespace

Array::Array(DType type, Address place, Ints shape, std::optional<Ints> steps)
    : dtype(type),
      at(place),
      sizes(std::move(shape)),
      strides(steps ? std::move(*steps) : denseStrides(sizes)) {}

Array::Array(const plan::Placed& placed)
    : Array(placed.value.dtype(), {placed.buffer}, placed.value.sizes(), placed.layout.strides) {
  if (count() > 0) at.offset = bytesOf(dtype, placed.layout.offset);
}

int64_t Array::alignment() const {
  return int64_t{1} << std::countr_zero(static_cast<uint64_t>(at.offset) | kAlignment);
}

Array Array::transposed() const {
  Array turned = *this;
  for (Ints* list : {&turned.sizes, &turned.strides})
    std::swap(list->back(), (*list)[list->size() - 2]);
  return turned;
}

bool Array::hasPacks(int64_t width) const {
  return !sizes.empty() && sizes.back() % width == 0 && at.offset % bytesOf(dtype, width) == 0;
}

int64_t packOf(const plan::Step& step) {
  const auto hasPacks = [](const Array& array) { return array.hasPacks(); };
  return std::ranges::all_of(step.inputs, hasPacks) && std::ranges::all_of(step.outputs, hasPacks)
             ? kPack
             : 1;
}

std::string_view typeName(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float";
    case DType::float64: return "double";
    case DType::float16: return "Half";
    case DType::bfloat16: return "Bfloat";
    case DType::boolean: return "Bool";
    case DType::string: return "Text";
    case DType::int8: return "i8";
    case DType::int16: return "i16";
    case DType::int32: return "i32";
    case DType::int64: return "i64";
    case DType::uint8: return "u8";
    case DType::uint16: return "u16";
    case DType::uint32: return "u32";
    case DType::uint64: return "u64";
    case DType::int4: return "SmallInt<4, true>";
    case DType::int2: return "SmallInt<2, true>";
    case DType::uint4: return "SmallInt<4, false>";
    case DType::uint2: return "SmallInt<2, false>";
    case DType::float8_e4m3fn: return "SmallFloat<8, 3, 7, 0x7e, 0x7f, -1>";
    case DType::float8_e4m3fnuz: return "SmallFloat<8, 3, 8, 0x7f, 0x80, -1>";
    case DType::float8_e5m2: return "SmallFloat<8, 2, 15, 0x7b, 0x7e, 0x7c>";
    case DType::float8_e5m2fnuz: return "SmallFloat<8, 2, 16, 0x7f, 0x80, -1>";
    case DType::float6_e2m3fn: return "SmallFloat<6, 3, 1, 0x1f, -1, -1>";
    case DType::float6_e3m2fn: return "SmallFloat<6, 2, 3, 0x1f, -1, -1>";
    case DType::float4_e2m1fn: return "SmallFloat<4, 1, 1, 0x7, -1, -1>";
    case DType::float8_e8m0fnu: return "PowerOfTwo";
    default: failNotComputable(dtype);
  }
}

DType bitsLike(DType dtype) {
  for (const DType bits : {DType::uint8, DType::uint16, DType::uint32, DType::uint64}) {
    if (bytesOf(bits) == bytesOf(dtype)) return bits;
  }
  return dtype;
}

Argument Argument::real(double number) { return {"double", {std::bit_cast<int64_t>(number)}}; }

Argument Argument::reading(const Array& array) {
  return pointer(fmt::format("const {}", typeName(array.dtype)), array.at, false);
}

Argument Argument::writing(const Array& array) {
  return pointer(std::string(typeName(array.dtype)), array.at, true);
}

std::vector<Argument> operandsOf(const plan::Step& step, const std::vector<Argument>& more) {
  std::vector<Argument> all;
  for (const plan::Placed& input : step.inputs) all.push_back(Argument::reading(input));
  for (const plan::Placed& output : step.outputs) all.push_back(Argument::writing(output));
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

std::string statementCalling(std::string_view function, const std::vector<Argument>& arguments) {
  return fmt::format("  {}({});\n", function, listOf(arguments, false));
}

void* Frame::operator()(Address address) const {
  return address.buffer == Address::kFault ? fault : buffers[address.buffer] + address.offset;
}

Handle Context::cublas() {
  if (!cublas_) cublas_ = gpu.makeWaiting(CublasLt::get().destroy, CublasLt::get().create);
  return cublas_.get();
}

Handle Context::cudnn() {
  if (!cudnn_) cudnn_ = gpu.makeWaiting(Cudnn::get().destroy, Cudnn::get().create);
  return cudnn_.get();
}

void Context::warnOfFallback(std::string_view refusal) {
  warnings.insert(fmt::format("{}, so a much slower kernel stands in", refusal));
}

void Work::launch(std::string_view name, std::string_view header, const std::string& body,
                  std::vector<Argument> arguments, int64_t threads) {
  const int64_t blocks = ceilDiv(threads, kBlock);
  if (blocks == 0) return;
  require(blocks <= INT32_MAX, "{} needs {} threads, which is more than a GPU can start", name,
          threads);
  const std::string parameters = listOf(arguments, true);
  Function* function = &context_->gpu.function(name, [&](std::string_view unique) {
    return fmt::format(
        "#include \"{}.cuh\"\n\nextern \"C\" __global__ void __launch_bounds__({}) {}({}) "
        "{{\n{}}}\n",
        header, kBlock, unique, parameters, body);
  });
  functions_.push_back(function);
  // The driver copies the arguments at each launch, so one block of them serves all.
  std::vector<void*> places(arguments.size());
  add([=, arguments = std::move(arguments)](const Frame& frame) mutable {
    for (size_t i = 0; i < arguments.size(); ++i) {
      Argument& argument = arguments[i];
      for (const auto& [word, address] : argument.addresses)
        argument.words[word] = std::bit_cast<int64_t>(frame(address));
      places[i] = argument.words.data();
    }
    Driver::get().launch(function->handle, blocks, 1, 1, kBlock, 1, 1, 0, frame.stream,
                         places.data(), nullptr);
  });
}

void Work::call(std::string_view function, std::string_view header, std::vector<Argument> arguments,
                int64_t threads) {
  const std::string body = statementCalling(function, arguments);
  launch(function.substr(0, function.find('<')), header, body, std::move(arguments), threads);
}

void Work::add(std::function<void(const Frame&)> task) {
  launchJobs();
  tasks_.push_back(std::move(task));
}

void Work::launchJobs() {
  for (Job& job : std::exchange(jobs_, {})) {
    launch(job.name, "scalars", "const i64 block = blockIdx.x;\n" + job.body,
           std::move(job.arguments), job.threads);
  }
}

void Work::copyBytes(Address to, Address from, size_t bytes) {
  if (bytes == 0) return;
  add([=](const Frame& frame) {
    if (frame(to) != frame(from)) Driver::get().copy(frame(to), frame(from), bytes, frame.stream);
  });
}

void Work::tryLibrary(const char* library, std::function<int(const Frame&)> call,
                      FunctionRef<void(Work&)> fallback) {
  Work other(*context_, *tables_);
  fallback(other);
  other.launchJobs();
  add([library, call = std::move(call), other, failed = false](const Frame& frame) mutable {
    if (!failed) {
      const int status = call(frame);
      if (status == 0) return;
      require(!frame.capturing, "a library refuses to be captured");
      other.context_->gpu.load(other.functions_, other.context_->threads);
      other.context_->warnOfFallback(
          fmt::format("a call to {} failed with status {}", library, status));
      failed = true;
    }
    other.run(frame);
  });
}

Array Work::scratch(DType dtype, const Ints& sizes) {
  tables_->buffers.push_back({.bytes = static_cast<size_t>(bytesOf(dtype, product(sizes)))});
  return {dtype, {tables_->buffers.size() - 1}, sizes};
}

std::array<Argument, 2> Work::addAssert(DeviceAssert check) {
  std::vector<DeviceAssert>& asserts = tables_->asserts;
  auto found = check.indices ? std::ranges::find(asserts, check.indices, &DeviceAssert::indices)
                             : asserts.end();
  if (found == asserts.end()) found = asserts.insert(found, std::move(check));
  return {pointer("Fault", {Address::kFault}, true), found - asserts.begin() + 1};
}

void Work::run(const Frame& frame) const {
  for (const auto& task : tasks_) task(frame);
}

int cudnnTypeOf(DType dtype) {
  if (dtype == DType::float16) return nv::CUDNN_DATA_HALF;
  if (dtype == DType::bfloat16) return nv::CUDNN_DATA_BFLOAT16;
  if (dtype == DType::int32) return nv::CUDNN_DATA_INT32;
  if (dtype == DType::boolean) return nv::CUDNN_DATA_BOOLEAN;
  return dtype == DType::float64 ? nv::CUDNN_DATA_DOUBLE : nv::CUDNN_DATA_FLOAT;
}

const void* factorFor(DType dtype, bool isOne) {
  static constexpr std::array<double, 2> kDoubles = {0, 1};
  static constexpr std::array<float, 2> kFloats = {0, 1};
  if (dtype == DType::float64) return &kDoubles[isOne ? 1 : 0];
  return &kFloats[isOne ? 1 : 0];
}

int64_t powerOfTwo(int64_t wanted, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(wanted, 1, most)));
}

int64_t lanesFor(int64_t items, int64_t length, bool interleaved) {
  // A lane should have several elements, and a warp should read consecutive ones.
  constexpr int64_t kShare = 8;
  return powerOfTwo(ceilDiv(length, kShare),
                    interleaved ? kBlock / powerOfTwo(items, kWarp) : kBlock);
}

}  // namespace regrad::backends::cuda
