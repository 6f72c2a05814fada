#include "backends/cuda/api.hpp"

#include "base/error.hpp"

namespace regrad::backends::cuda {
namespace {

constexpr std::string_view kInstall =
    "install regrad[cuda13] (with a driver older than 580 or a PyTorch for CUDA 12, "
    "regrad[cuda12]), or name its folder in REGRAD_CUDA_PATH";

std::string orDoWithout() {
  return fmt::format("{}, or do without it on the device 'cuda+generated'", kInstall);
}

/// A driver runs what is built for its own major version of CUDA, or an earlier one.
std::vector<std::string> versionsOf(std::string_view stem) {
  int version = 0;
  Driver::get().version(&version);
  require(version >= 12000, "the NVIDIA driver is for CUDA {}.{}, but 12.0 is needed; update it",
          version / 1000, version % 1000 / 10);
  std::vector<std::string> files;
  for (int major = std::min(version / 1000, 13); major >= 12; --major) {
    files.push_back(fmt::format("{}.so.{}", stem, major));
  }
  return files;
}

}  // namespace

int versionBy(const Entry<int, int*>& property) {
  int version = 0;
  for (const int kind : {nv::MAJOR_VERSION, nv::MINOR_VERSION, nv::PATCH_LEVEL}) {
    int part = 0;
    property(kind, &part);
    version = 100 * version + part;
  }
  return version;
}

Driver::Driver()
    : Library("the NVIDIA driver", {"libcuda.so.1"},
              "install the driver, or use the device 'cpu'") {
  describe_ = [this](int status) {
    const char* text = nullptr;
    errorString.status(status, &text);
    return text;
  };
}

Nvrtc::Nvrtc() : Library("NVRTC", versionsOf("libnvrtc"), kInstall) {
  describeWith("nvrtcGetErrorString");
  // NVRTC asks for this by its bare name, which the system does not find in a PyPI package.
  openSiblings("nvrtcVersion", "libnvrtc-builtins.so.");
}

CublasLt::CublasLt() : Library("cuBLASLt", versionsOf("libcublasLt"), orDoWithout()) {
  describeWith("cublasLtGetStatusString");
}

Cudnn::Cudnn() : Library("cuDNN 9", {"libcudnn.so.9"}, orDoWithout()) {
  describeWith("cudnnGetErrorString");
  CublasLt::get();  // which cuDNN asks for by its bare name
}

Nccl::Nccl() : Library("NCCL", {"libnccl.so.2"}, kInstall) { describeWith("ncclGetErrorString"); }

// None is ever destroyed, since a session may outlive the statics.
const Driver& Driver::get() {
  static const Driver& api = *new Driver;
  return api;
}

const Nvrtc& Nvrtc::get() {
  static const Nvrtc& api = *new Nvrtc;
  return api;
}

const CublasLt& CublasLt::get() {
  static const CublasLt& api = *new CublasLt;
  return api;
}

const Cudnn& Cudnn::get() {
  static const Cudnn& api = *new Cudnn;
  return api;
}

const Nccl& Nccl::get() {
  static const Nccl& api = *new Nccl;
  return api;
}

}  // namespace regrad::backends::cuda
