#include <cstring>

#include "backends/backends.hpp"
#include "backends/host.hpp"

namespace regrad::backends {
namespace {

class Reference : public HostBackend {
 public:
  Reference() : HostBackend(1) {}

 protected:
  Compiled compile(const plan::Step& step, const plan::Plan& plan) override {
    if (step.kind == plan::Step::Kind::node) return {step.nodes[0]->op().reference(*step.nodes[0])};
    // With no views, every copy is of a whole buffer.
    return {{[bytes = plan.buffers[step.outputs[0].buffer].bytes](const Call& call) {
      if (bytes > 0) std::memcpy(call.outputs[0], call.inputs[0], bytes);
    }}};
  }
};

}  // namespace

std::unique_ptr<plan::Backend> reference() { return std::make_unique<Reference>(); }

}  // namespace regrad::backends
