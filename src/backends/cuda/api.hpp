#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/library.hpp"

// The little that is used of NVIDIA's interfaces, so that building needs no toolkit.
// tests/python/cuda/test_cuda_toolkit.py checks every line against NVIDIA's headers.

namespace regrad::backends::cuda {

/// With NVIDIA's names.
namespace nv {

constexpr int CUDA_ERROR_OUT_OF_MEMORY = 2;
constexpr int CUDA_ERROR_NOT_INITIALIZED = 3;
constexpr int CUDA_ERROR_NO_DEVICE = 100;
constexpr int CUDA_ERROR_NOT_READY = 600;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
constexpr int CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_STREAM_NON_BLOCKING = 1;
constexpr int CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1;

constexpr int MAJOR_VERSION = 0;
constexpr int MINOR_VERSION = 1;
constexpr int PATCH_LEVEL = 2;

constexpr int CUDA_R_32F = 0;
constexpr int CUDA_R_64F = 1;
constexpr int CUDA_R_16F = 2;
constexpr int CUDA_R_16BF = 14;
constexpr int CUBLAS_OP_N = 0;
constexpr int CUBLAS_OP_T = 1;
constexpr int CUBLAS_COMPUTE_32F = 68;
constexpr int CUBLAS_COMPUTE_64F = 70;
constexpr int CUBLAS_COMPUTE_32F_FAST_TF32 = 77;
constexpr int CUBLASLT_MATMUL_DESC_TRANSA = 3;
constexpr int CUBLASLT_MATMUL_DESC_TRANSB = 4;
constexpr int CUBLASLT_MATMUL_DESC_EPILOGUE = 7;
constexpr int CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8;
constexpr int CUBLASLT_EPILOGUE_BIAS = 4;
constexpr int CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5;
constexpr int CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6;
constexpr int CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1;
constexpr int CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8;
constexpr int CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2;

constexpr int CUDNN_DATA_FLOAT = 0;
constexpr int CUDNN_DATA_DOUBLE = 1;
constexpr int CUDNN_DATA_HALF = 2;
constexpr int CUDNN_DATA_INT32 = 4;
constexpr int CUDNN_DATA_BFLOAT16 = 9;
constexpr int CUDNN_DATA_BOOLEAN = 11;
constexpr int CUDNN_TENSOR_NHWC = 1;
constexpr int CUDNN_CROSS_CORRELATION = 1;
constexpr int CUDNN_DEFAULT_MATH = 0;
constexpr int CUDNN_TENSOR_OP_MATH = 1;
constexpr int CUDNN_FMA_MATH = 3;
constexpr int CUDNN_DETERMINISTIC = 1;

constexpr int CUDNN_ATTR_POINTWISE_MODE = 0;
constexpr int CUDNN_ATTR_POINTWISE_MATH_PREC = 1;
constexpr int CUDNN_ATTR_POINTWISE_AXIS = 9;
constexpr int CUDNN_ATTR_ENGINEHEUR_MODE = 200;
constexpr int CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201;
constexpr int CUDNN_ATTR_ENGINEHEUR_RESULTS = 202;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR = 750;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_XDESC = 751;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_BDESC = 752;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_YDESC = 753;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_TDESC = 758;
constexpr int CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800;
constexpr int CUDNN_ATTR_OPERATIONGRAPH_OPS = 801;
constexpr int CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900;
constexpr int CUDNN_ATTR_TENSOR_DATA_TYPE = 901;
constexpr int CUDNN_ATTR_TENSOR_DIMENSIONS = 902;
constexpr int CUDNN_ATTR_TENSOR_STRIDES = 903;
constexpr int CUDNN_ATTR_TENSOR_UNIQUE_ID = 906;
constexpr int CUDNN_ATTR_TENSOR_IS_VIRTUAL = 907;
constexpr int CUDNN_ATTR_TENSOR_IS_BY_VALUE = 908;
constexpr int CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000;
constexpr int CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001;
constexpr int CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003;
constexpr int CUDNN_ATTR_MATMUL_COMP_TYPE = 1500;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_ADESC = 1520;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_BDESC = 1521;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_CDESC = 1522;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_DESC = 1523;
constexpr int CUDNN_ATTR_REDUCTION_OPERATOR = 1600;
constexpr int CUDNN_ATTR_REDUCTION_COMP_TYPE = 1601;
constexpr int CUDNN_ATTR_OPERATION_REDUCTION_XDESC = 1610;
constexpr int CUDNN_ATTR_OPERATION_REDUCTION_YDESC = 1611;
constexpr int CUDNN_ATTR_OPERATION_REDUCTION_DESC = 1612;
constexpr int CUDNN_ATTR_OPERATION_RESHAPE_XDESC = 2200;
constexpr int CUDNN_ATTR_OPERATION_RESHAPE_YDESC = 2201;
constexpr int CUDNN_BACKEND_POINTWISE_DESCRIPTOR = 0;
constexpr int CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3;
constexpr int CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4;
constexpr int CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5;
constexpr int CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR = 13;
constexpr int CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15;
constexpr int CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16;
constexpr int CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17;
constexpr int CUDNN_BACKEND_MATMUL_DESCRIPTOR = 18;
constexpr int CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR = 19;
constexpr int CUDNN_BACKEND_REDUCTION_DESCRIPTOR = 21;
constexpr int CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR = 22;
constexpr int CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR = 31;
constexpr int CUDNN_HEUR_MODE_A = 3;
constexpr int CUDNN_POINTWISE_ADD = 0;
constexpr int CUDNN_POINTWISE_MUL = 1;
constexpr int CUDNN_POINTWISE_DIV = 6;
constexpr int CUDNN_POINTWISE_SUB = 9;
constexpr int CUDNN_POINTWISE_EXP = 13;
constexpr int CUDNN_POINTWISE_LOG = 15;
constexpr int CUDNN_POINTWISE_IDENTITY = 21;
constexpr int CUDNN_POINTWISE_CMP_GE = 303;
constexpr int CUDNN_POINTWISE_GEN_INDEX = 501;
constexpr int CUDNN_POINTWISE_BINARY_SELECT = 601;
constexpr int CUDNN_REDUCE_TENSOR_ADD = 0;
constexpr int CUDNN_REDUCE_TENSOR_MAX = 3;
constexpr int CUDNN_TYPE_HANDLE = 0;
constexpr int CUDNN_TYPE_DATA_TYPE = 1;
constexpr int CUDNN_TYPE_BOOLEAN = 2;
constexpr int CUDNN_TYPE_INT64 = 3;
constexpr int CUDNN_TYPE_VOID_PTR = 6;
constexpr int CUDNN_TYPE_HEUR_MODE = 8;
constexpr int CUDNN_TYPE_POINTWISE_MODE = 14;
constexpr int CUDNN_TYPE_BACKEND_DESCRIPTOR = 15;
constexpr int CUDNN_TYPE_REDUCTION_OPERATOR_TYPE = 18;

constexpr int ncclSum = 0;
constexpr int ncclFloat32 = 7;
constexpr int ncclFloat64 = 8;

struct ncclUniqueId {
  char internal[128];
};

struct cublasLtMatmulAlgo_t {
  uint64_t data[8];
};

struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  int state;
  float wavesCount;
  int reserved[4];
};

/// Those of the two gradients have the same members.
struct cudnnConvolutionFwdAlgoPerf_t {
  int algo;
  int status;
  float time;
  size_t memory;
  int determinism;
  int mathType;
  int reserved[3];
};

}  // namespace nv

/// 91002 for 9.10.2, from the `property` of cuBLASLt or cuDNN.
int versionBy(const Entry<int, int*>& property);

struct Driver : Library {
  static const Driver& get();

  Entry<unsigned> init{*this, "cuInit"};
  Entry<int, const char**> errorString{*this, "cuGetErrorString"};
  Entry<int*> version{*this, "cuDriverGetVersion"};
  Entry<int*> deviceCount{*this, "cuDeviceGetCount"};
  Entry<int*, int> device{*this, "cuDeviceGet"};
  Entry<int*, int, int> deviceAttribute{*this, "cuDeviceGetAttribute"};
  Entry<char*, int, int> busId{*this, "cuDeviceGetPCIBusId"};
  Entry<Handle*, int> retainContext{*this, "cuDevicePrimaryCtxRetain"};
  Entry<Handle> pushContext{*this, "cuCtxPushCurrent_v2"};
  Entry<Handle*> popContext{*this, "cuCtxPopCurrent_v2"};
  Entry<> waitForContext{*this, "cuCtxSynchronize"};

  Entry<size_t*, size_t*> memoryInfo{*this, "cuMemGetInfo_v2"};
  Entry<void**, size_t> allocate{*this, "cuMemAlloc_v2"};
  Entry<void*> free{*this, "cuMemFree_v2"};
  Entry<void**, size_t, unsigned> allocatePinned{*this, "cuMemHostAlloc"};
  Entry<void*> freePinned{*this, "cuMemFreeHost"};
  Entry<void*, const void*, size_t, Handle> upload{*this, "cuMemcpyHtoDAsync_v2"};
  Entry<void*, const void*, size_t, Handle> download{*this, "cuMemcpyDtoHAsync_v2"};
  Entry<void*, const void*, size_t, Handle> copy{*this, "cuMemcpyDtoDAsync_v2"};
  Entry<void*, unsigned char, size_t, Handle> fill{*this, "cuMemsetD8Async"};

  Entry<Handle*, unsigned> createStream{*this, "cuStreamCreate"};
  Entry<Handle> destroyStream{*this, "cuStreamDestroy_v2"};
  Entry<Handle> waitForStream{*this, "cuStreamSynchronize"};
  Entry<Handle> askStream{*this, "cuStreamQuery"};
  Entry<Handle*, unsigned> createEvent{*this, "cuEventCreate"};
  Entry<Handle> destroyEvent{*this, "cuEventDestroy_v2"};
  Entry<Handle, Handle> recordEvent{*this, "cuEventRecord"};
  Entry<Handle, Handle, unsigned> awaitEvent{*this, "cuStreamWaitEvent"};
  Entry<float*, Handle, Handle> milliseconds{*this, "cuEventElapsedTime"};
  Entry<Handle, int> beginCapture{*this, "cuStreamBeginCapture_v2"};
  Entry<Handle, Handle*> endCapture{*this, "cuStreamEndCapture"};
  Entry<Handle*, Handle, uint64_t> instantiate{*this, "cuGraphInstantiateWithFlags"};
  Entry<Handle> destroyGraph{*this, "cuGraphDestroy"};
  Entry<Handle> destroyInstance{*this, "cuGraphExecDestroy"};
  Entry<Handle, Handle> launchGraph{*this, "cuGraphLaunch"};

  Entry<Handle*, const void*> loadModule{*this, "cuModuleLoadData"};
  Entry<Handle*, Handle, const char*> function{*this, "cuModuleGetFunction"};
  Entry<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
        void**, void**>
      launch{*this, "cuLaunchKernel"};

 private:
  Driver();
};

struct Nvrtc : Library {
  static const Nvrtc& get();

  Entry<int*, int*> version{*this, "nvrtcVersion"};
  Entry<int*> targetCount{*this, "nvrtcGetNumSupportedArchs"};
  Entry<int*> targets{*this, "nvrtcGetSupportedArchs"};
  Entry<Handle*, const char*, const char*, int, const char* const*, const char* const*> create{
      *this, "nvrtcCreateProgram"};
  Entry<Handle*> destroy{*this, "nvrtcDestroyProgram"};
  Entry<Handle, int, const char* const*> compile{*this, "nvrtcCompileProgram"};
  Entry<Handle, size_t*> logSize{*this, "nvrtcGetProgramLogSize"};
  Entry<Handle, char*> log{*this, "nvrtcGetProgramLog"};
  Entry<Handle, size_t*> binarySize{*this, "nvrtcGetCUBINSize"};
  Entry<Handle, char*> binary{*this, "nvrtcGetCUBIN"};
  Entry<Handle, size_t*> assemblySize{*this, "nvrtcGetPTXSize"};
  Entry<Handle, char*> assembly{*this, "nvrtcGetPTX"};

 private:
  Nvrtc();
};

struct CublasLt : Library {
  static const CublasLt& get();

  Entry<int, int*> property{*this, "cublasLtGetProperty"};
  Entry<Handle*> create{*this, "cublasLtCreate"};
  Entry<Handle> destroy{*this, "cublasLtDestroy"};
  Entry<Handle*, int, int> createProduct{*this, "cublasLtMatmulDescCreate"};
  Entry<Handle> destroyProduct{*this, "cublasLtMatmulDescDestroy"};
  Entry<Handle, int, const void*, size_t> setProduct{*this, "cublasLtMatmulDescSetAttribute"};
  Entry<Handle*, int, uint64_t, uint64_t, int64_t> createLayout{*this,
                                                                "cublasLtMatrixLayoutCreate"};
  Entry<Handle> destroyLayout{*this, "cublasLtMatrixLayoutDestroy"};
  Entry<Handle, int, const void*, size_t> setLayout{*this, "cublasLtMatrixLayoutSetAttribute"};
  Entry<Handle*> createWishes{*this, "cublasLtMatmulPreferenceCreate"};
  Entry<Handle> destroyWishes{*this, "cublasLtMatmulPreferenceDestroy"};
  Entry<Handle, int, const void*, size_t> setWish{*this, "cublasLtMatmulPreferenceSetAttribute"};
  Entry<Handle, Handle, Handle, Handle, Handle, Handle, Handle, int,
        nv::cublasLtMatmulHeuristicResult_t*, int*>
      choose{*this, "cublasLtMatmulAlgoGetHeuristic"};
  Entry<Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*,
        const void*, Handle, void*, Handle, const nv::cublasLtMatmulAlgo_t*, void*, size_t, Handle>
      multiply{*this, "cublasLtMatmul"};

 private:
  CublasLt();
};

struct Cudnn : Library {
  static const Cudnn& get();

  // The three directions of a convolution take their two operands, the window and the result.
  using Rank =
      Entry<Handle, Handle, Handle, Handle, Handle, int, int*, nv::cudnnConvolutionFwdAlgoPerf_t*>;
  using Measure = Entry<Handle, Handle, Handle, Handle, Handle, int, size_t*>;
  using Convolve = Entry<Handle, const void*, Handle, const void*, Handle, const void*, Handle, int,
                         void*, size_t, const void*, Handle, void*>;

  Entry<int, int*> property{*this, "cudnnGetProperty"};
  Entry<Handle*> create{*this, "cudnnCreate"};
  Entry<Handle> destroy{*this, "cudnnDestroy"};
  Entry<Handle, Handle> setStream{*this, "cudnnSetStream"};
  Entry<Handle*> createTensor{*this, "cudnnCreateTensorDescriptor"};
  Entry<Handle> destroyTensor{*this, "cudnnDestroyTensorDescriptor"};
  Entry<Handle, int, int, const int*, const int*> setTensor{*this, "cudnnSetTensorNdDescriptor"};
  Entry<Handle*> createFilter{*this, "cudnnCreateFilterDescriptor"};
  Entry<Handle> destroyFilter{*this, "cudnnDestroyFilterDescriptor"};
  Entry<Handle, int, int, int, const int*> setFilter{*this, "cudnnSetFilterNdDescriptor"};
  Entry<Handle*> createWindow{*this, "cudnnCreateConvolutionDescriptor"};
  Entry<Handle> destroyWindow{*this, "cudnnDestroyConvolutionDescriptor"};
  Entry<Handle, int, const int*, const int*, const int*, int, int> setWindow{
      *this, "cudnnSetConvolutionNdDescriptor"};
  Entry<Handle, int> setGroups{*this, "cudnnSetConvolutionGroupCount"};
  Entry<Handle, int> setMath{*this, "cudnnSetConvolutionMathType"};
  Rank rankForward{*this, "cudnnGetConvolutionForwardAlgorithm_v7"};
  Rank rankInputGrad{*this, "cudnnGetConvolutionBackwardDataAlgorithm_v7"};
  Rank rankFilterGrad{*this, "cudnnGetConvolutionBackwardFilterAlgorithm_v7"};
  Measure measureForward{*this, "cudnnGetConvolutionForwardWorkspaceSize"};
  Measure measureInputGrad{*this, "cudnnGetConvolutionBackwardDataWorkspaceSize"};
  Measure measureFilterGrad{*this, "cudnnGetConvolutionBackwardFilterWorkspaceSize"};
  Convolve forward{*this, "cudnnConvolutionForward"};
  Convolve inputGrad{*this, "cudnnConvolutionBackwardData"};
  Convolve filterGrad{*this, "cudnnConvolutionBackwardFilter"};

  Entry<int, Handle*> createPart{*this, "cudnnBackendCreateDescriptor"};
  Entry<Handle> destroyPart{*this, "cudnnBackendDestroyDescriptor"};
  Entry<Handle, int, int, int64_t, const void*> setPart{*this, "cudnnBackendSetAttribute"};
  Entry<Handle> finishPart{*this, "cudnnBackendFinalize"};
  Entry<Handle, int, int, int64_t, int64_t*, void*> getPart{*this, "cudnnBackendGetAttribute"};
  Entry<Handle, Handle, Handle> execute{*this, "cudnnBackendExecute"};

 private:
  Cudnn();
};

struct Nccl : Library {
  static const Nccl& get();

  Entry<nv::ncclUniqueId*> makeId{*this, "ncclGetUniqueId"};
  Entry<Handle*, int, nv::ncclUniqueId, int> join{*this, "ncclCommInitRank"};
  Entry<Handle> abort{*this, "ncclCommAbort"};
  Entry<Handle, int*> lateStatus{*this, "ncclCommGetAsyncError"};
  Entry<const void*, void*, size_t, int, int, Handle, Handle> allReduce{*this, "ncclAllReduce"};

 private:
  Nccl();
};

}  // namespace regrad::backends::cuda
