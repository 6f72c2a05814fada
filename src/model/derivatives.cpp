#include "regrad/derivatives.hpp"

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/parameters.hpp"
#include "onnx/format/compose.hpp"
#include "onnx/lower/fragment.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/requests.hpp"

namespace regrad {
namespace {

using Infos = std::vector<TensorInfo>;
using onnx::Names;

Names tensorsOf(const WrtList& list) {
  Names names;
  for (const Wrt& each : list.items) names.push_back(each.tensor);
  return names;
}

Names namesOf(const Infos& infos) {
  Names names;
  for (const TensorInfo& info : infos) names.push_back(info.name);
  return names;
}

/// Weights have the derivatives that they have in training. Null where the file serves as it is.
std::shared_ptr<const onnx::File> restoredFor(const onnx::File& file, const WrtList& wrt) {
  const std::vector<TensorInfo> inputs = file.inputs();
  const auto isComputed = [&](const Wrt& x) {
    return file.producer(x.tensor) != nullptr ||
           std::ranges::count(inputs, x.tensor, &TensorInfo::name) > 0;
  };
  return std::ranges::all_of(wrt.items, isComputed) ? nullptr : onnx::withSourceParameters(file);
}

/// One call of a function of derivatives.hpp, with its arguments checked.
class Request {
 public:
  /// With `sumsOf`, the shape of `of` is of no account.
  Request(std::string_view function, const Model& model, const WrtList& of, const WrtList& wrt,
          bool sumsOf = false)
      : function_(function),
        restored_(restoredFor(ModelAccess::file(model), wrt)),
        file_(restored_ ? *restored_ : ModelAccess::file(model)),
        of_(of),
        wrt_(wrt) {
    const Names names = file_.tensorNames();
    const std::set<std::string> visible(names.begin(), names.end());
    onnx::collectNames(file_.graph(), taken_);
    Names shaped, summed;
    for (const auto& [argument, list] : {std::pair{"of", &of_}, std::pair{"wrt", &wrt_}}) {
      require(!list->items.empty(), "{}: `{}` must name at least one tensor", function, argument);
      for (const std::string& name : tensorsOf(*list)) {
        (sumsOf && list == &of_ ? summed : shaped).push_back(name);
        if (visible.contains(name)) continue;
        fail("{}: `{}` names '{}', which is not a tensor of the model{}", function, argument, name,
             didYouMean(name, names));
      }
    }
    Infos infos = onnx::declaredTensors(file_, summed);
    std::ranges::copy(onnx::computedTensors(file_, shaped), std::back_inserter(infos));
    for (const TensorInfo& info : infos) {
      require(info.kind == TensorView::Kind::tensor, "{}: '{}' is not a tensor", function,
              info.name);
      require(isFloat(info.dtype), "{}: '{}' is {}, and only floating tensors have gradients",
              function, info.name, dtype_name(info.dtype));
      infos_[info.name] = info;
    }
  }

  /// A new tensor like each of `list`.
  Infos like(const WrtList& list, std::string_view suffix, bool usesChosenNames = true) {
    Infos infos;
    for (const auto& [tensor, chosen] : list.items) {
      const std::string name = usesChosenNames && chosen ? *chosen : tensor + std::string(suffix);
      require(!name.empty(), "{}: the name for the derivative of '{}' is empty", function_, tensor);
      require(taken_.insert(name).second,
              "{}: the name '{}' is already taken; choose another for the derivative of '{}'",
              function_, name, tensor);
      infos.push_back(infos_.at(tensor));
      infos.back().name = name;
    }
    return infos;
  }

  Model record(std::string op, const Infos& inputs, const Infos& outputs,
               const std::vector<onnx::AttributeProto>& attributes = {}) const {
    onnx::NodeProto node = onnx::requestNode(std::move(op), tensorsOf(wrt_), tensorsOf(of_),
                                             namesOf(inputs), namesOf(outputs));
    node.attributes.insert(node.attributes.end(), attributes.begin(), attributes.end());
    return ModelAccess::wrap(onnx::withRequest(file_, node, inputs, outputs));
  }

  /// A Jacobian or, `twice`, a Hessian.
  Model matrices(std::string op, bool twice, std::optional<int64_t> batchAxis) {
    const TensorInfo& y = infos_.at(of_.items[0].tensor);
    if (batchAxis && y.has_rank) {
      const int64_t rank = std::ssize(y.shape);
      require(*batchAxis >= -rank && *batchAxis < rank, "{}: '{}' has {} axes, so no batch axis {}",
              function_, y.name, rank, *batchAxis);
      if (*batchAxis < 0) *batchAxis += rank;
    }
    Infos outputs = like(wrt_, fmt::format(".{}", function_));
    Ints shared;
    for (int64_t i = 0; TensorInfo & output : outputs) {
      const TensorInfo& x = infos_.at(wrt_.items[i].tensor);
      const bool hasSamples = batchAxis && holdsSamples(x, *batchAxis);
      if (!hasSamples) shared.push_back(i);
      ++i;
      output.has_rank &= y.has_rank;
      output.shape = output.has_rank ? matrixShape(y, x, twice, batchAxis, hasSamples) : Shape();
    }
    if (!batchAxis) return record(std::move(op), {}, outputs);
    return record(
        std::move(op), {}, outputs,
        {onnx::attributeOf("batch_axis", *batchAxis), onnx::attributeOf("shared", shared)});
  }

 private:
  using Shape = std::vector<Axis>;

  /// Weights, and what is made of weights alone, serve all samples.
  bool holdsSamples(const TensorInfo& x, int64_t axis) const {
    const std::set<std::string> sources = onnx::ancestors(file_, {x.name});
    const auto isSource = [&](const TensorInfo& input) { return sources.contains(input.name); };
    return (!x.has_rank || axis < std::ssize(x.shape)) &&
           std::ranges::any_of(file_.inputs(), isSource);
  }

  Shape matrixShape(const TensorInfo& y, const TensorInfo& x, bool twice,
                    std::optional<int64_t> axis, bool hasSamples) const {
    Shape shape;
    Shape rows = y.shape;
    Shape columns = x.shape;
    if (axis) {
      shape.push_back(rows[*axis]);
      rows.erase(rows.begin() + *axis);
    }
    if (hasSamples) {
      const auto* own = std::get_if<int64_t>(&columns[*axis]);
      const auto* other = std::get_if<int64_t>(shape.data());
      require(!own || !other || *own == *other, "{}: '{}' and '{}' differ in size on batch axis {}",
              function_, y.name, x.name, *axis);
      columns.erase(columns.begin() + *axis);
    }
    for (const Shape* part : {twice ? &columns : &rows, &columns}) {
      shape.insert(shape.end(), part->begin(), part->end());
    }
    return shape;
  }

  std::string_view function_;
  std::shared_ptr<const onnx::File> restored_;
  const onnx::File& file_;
  WrtList of_;
  WrtList wrt_;
  std::set<std::string> taken_;
  std::map<std::string, TensorInfo> infos_;
};

}  // namespace

Model grad(const Model& model, const std::string& of, const WrtList& wrt) {
  Request request("grad", model, {of}, wrt, true);
  return request.record("Grad", {}, request.like(wrt, ".grad"));
}

Model vjp(const Model& model, const WrtList& of, const WrtList& wrt) {
  Request request("vjp", model, of, wrt);
  const Infos vectors = request.like(of, ".grad");
  return request.record("Vjp", vectors, request.like(wrt, ".grad"));
}

Model jvp(const Model& model, const WrtList& of, const WrtList& wrt) {
  Request request("jvp", model, of, wrt);
  const Infos vectors = request.like(wrt, ".tangent");
  return request.record("Jvp", vectors, request.like(of, ".tangent"));
}

Model hvp(const Model& model, const std::string& of, const WrtList& wrt) {
  Request request("hvp", model, {of}, wrt, true);
  const Infos vectors = request.like(wrt, ".tangent", false);
  return request.record("Hvp", vectors, request.like(wrt, ".hvp"));
}

Model jacobian(const Model& model, const std::string& of, const WrtList& wrt,
               const MatrixOptions& options) {
  return Request("jacobian", model, {of}, wrt).matrices("Jacobian", false, options.batch_axis);
}

Model hessian(const Model& model, const std::string& of, const WrtList& wrt,
              const MatrixOptions& options) {
  return Request("hessian", model, {of}, wrt).matrices("Hessian", true, options.batch_axis);
}

std::vector<std::string> derivative_warnings(const Model& model) {
  const onnx::File& file = ModelAccess::file(model);
  std::vector<std::string> warnings;
  for (const onnx::NodeProto& node : file.graph().nodes) {
    const onnx::AttributeProto* xs = node.attribute("xs");
    if (node.domain != onnx::kDerivativeDomain || !xs || xs->strings.size() >= node.inputs.size()) {
      continue;
    }
    const auto rest = node.inputs.begin() + std::ssize(xs->strings);
    const std::set<std::string> sources = onnx::ancestors(file, {rest, node.inputs.end()});
    for (const std::string& x : std::span(node.inputs.begin(), rest)) {
      if (sources.contains(x)) continue;
      warnings.push_back(
          fmt::format("the gradient for '{}' is zero: '{}' does not depend on it", x, *rest));
    }
  }
  return warnings;
}

}  // namespace regrad
