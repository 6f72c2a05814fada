#include "backends/cuda/pass_writer.hpp"

namespace regrad::backends::cuda {

PassWriter::PassWriter(Pass pass) : pass_(std::move(pass)), arrays_(pass_.inputs) {
  for (const Pass::Store& store : pass_.stores) arrays_.push_back(store.to);
  offsets_.resize(arrays_.size());
  int64_t reach = product(pass_.shape);
  for (const Array& array : arrays_) {
    int64_t extent = 0;
    for (size_t i = 0; i < array.sizes.size(); ++i)
      extent += array.sizes[i] * std::abs(array.strides[i]);
    reach = std::max(reach, extent);
  }
  // A GPU divides 32-bit integers several times as fast. The margin is for the idle threads.
  indexType_ = reach < INT32_MAX / 4 ? "i32" : "i64";
}

PassWriter::Axes PassWriter::merged(const Ints& listed) const {
  Axes axes;
  for (const int64_t i : listed) {
    Axis axis{pass_.shape[i], {}};
    if (axis.size == 1) continue;
    for (const Array& array : arrays_) {
      axis.strides.push_back(array.sizes.empty() || array.sizes[i] == 1 ? 0 : array.strides[i]);
    }
    const auto follows = [&](int64_t outer, int64_t inner) { return outer == inner * axis.size; };
    if (!axes.empty() && std::ranges::equal(axes.back().strides, axis.strides, follows)) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

int64_t PassWriter::countOf(const Axes& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

bool PassWriter::pack(Axes& axes, int64_t width, const Axes& others) {
  constexpr int64_t kLargePass = 1 << 12;
  if (product(pass_.shape) < kLargePass || axes.empty() || axes.back().size % width != 0)
    return false;
  for (size_t k = 0; k < arrays_.size(); ++k) {
    const auto isAskew = [&](const Axis& axis) { return axis.strides[k] % width != 0; };
    if (axes.back().strides[k] == 1 &&
        (arrays_[k].at.offset % bytesOf(arrays_[k].dtype, width) != 0 ||
         std::any_of(axes.begin(), axes.end() - 1, isAskew) ||
         std::ranges::any_of(others, isAskew))) {
      return false;
    }
  }
  packed_ = {width, axes.back().strides};
  axes.back().size /= width;
  for (int64_t& stride : axes.back().strides) stride *= width;
  return true;
}

bool PassWriter::hasHalves() const {
  return std::ranges::any_of(arrays_, [](const Array& array) { return bytesOf(array.dtype) == 2; });
}

std::string PassWriter::index(int64_t value) { return add({indexType_, {value}}); }

std::string PassWriter::times(const std::string& name, int64_t stride) {
  return stride == 0 ? "" : " + " + name + (stride == 1 ? "" : " * " + index(stride));
}

std::string PassWriter::locate(const std::string& position, const Axes& axes) {
  std::string text;
  std::string rest = position;
  for (size_t i = axes.size(); i-- > 0;) {
    const std::string name = i > 0 ? fmt::format("{}{}", position, i) : rest;
    if (i > 0) {
      text += fmt::format("const I {0} = {1} % {2}, {0}s = {1} / {2};\n", name, rest,
                          index(axes[i].size));
      rest = name + "s";
    }
    for (size_t k = 0; k < arrays_.size(); ++k) offsets_[k] += times(name, axes[i].strides[k]);
  }
  return text;
}

// All loads come before any store, since a result may overwrite an operand.
std::string PassWriter::visit(const std::string& more) {
  std::string before, loads, stores, after;
  for (size_t k = 0; k < arrays_.size(); ++k) {
    const bool isInput = k < pass_.inputs.size();
    const std::string_view type = typeName(arrays_[k].dtype);
    const std::string start =
        add(isInput ? Argument::reading(arrays_[k]) : Argument::writing(arrays_[k]));
    std::string element;
    if (packed_ && packed_->strides[k] == 1) {
      const std::string pack = fmt::format("Pack<{}, {}>", type, packed_->size);
      const std::string place =
          fmt::format("*({}{}*)({} + (0{}))", isInput ? "const " : "", pack, start, offsets_[k]);
      before += fmt::format("{} p{}{};\n", pack, k, isInput ? " = " + place : "");
      if (!isInput) after += fmt::format("{} = p{};\n", place, k);
      element = fmt::format("p{}.at[j]", k);
    } else {
      element = fmt::format("{}[0{}{}]", start, offsets_[k],
                            packed_ ? times("j", packed_->strides[k]) : "");
    }
    if (isInput) {
      loads += fmt::format("const {} x{} = {};\n", type, k, element);
    } else {
      stores += fmt::format("{} = {};\n", element, pass_.stores[k - pass_.inputs.size()].value);
    }
  }
  std::string text = loads + pass_.code + stores + more;
  if (!packed_) return text;
  return fmt::format("{}#pragma unroll\nfor (int j = 0; j < {}; ++j) {{\n{}}}\n{}", before,
                     packed_->size, text, after);
}

std::string PassWriter::block(const std::string& body) const {
  return fmt::format("{{\nusing I = {};\n{}}}\n", indexType_, body);
}

}  // namespace regrad::backends::cuda
