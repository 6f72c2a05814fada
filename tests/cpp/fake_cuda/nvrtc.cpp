// The image of a program is its source, which the driver's double compiles for the host.

#include "machine.hpp"

using namespace fake;

namespace {

const std::string& sourceOf(Handle program) { return *static_cast<std::string*>(program); }

}  // namespace

EXPORTED const char* nvrtcGetErrorString(int status) { return describe(status); }
EXPORTED int nvrtcVersion(int* major, int* minor) { return *major = *minor = 0; }
EXPORTED int nvrtcGetNumSupportedArchs(int* count) { return *count = 2, 0; }
EXPORTED int nvrtcGetSupportedArchs(int* targets) { return targets[0] = 80, targets[1] = 90, 0; }

EXPORTED int nvrtcCreateProgram(Handle* program, const char* source, const char* /*name*/,
                                int /*headers*/, const char* const* /*texts*/,
                                const char* const* /*names*/) {
  return *program = new std::string(source), 0;
}

EXPORTED int nvrtcDestroyProgram(Handle* program) {
  delete static_cast<std::string*>(*program);
  return 0;
}

EXPORTED int nvrtcCompileProgram(Handle /*program*/, int /*count*/,
                                 const char* const* /*options*/) {
  return guarded([] { return ++figure("compilations"), 0; });
}

EXPORTED int nvrtcGetProgramLogSize(Handle /*program*/, size_t* bytes) { return *bytes = 1, 0; }
EXPORTED int nvrtcGetProgramLog(Handle /*program*/, char* log) { return *log = 0; }

EXPORTED int nvrtcGetCUBINSize(Handle program, size_t* bytes) {
  return *bytes = sourceOf(program).size(), 0;
}

EXPORTED int nvrtcGetCUBIN(Handle program, char* image) {
  return sourceOf(program).copy(image, std::string::npos), 0;
}

EXPORTED int nvrtcGetPTXSize(Handle program, size_t* bytes) {
  return nvrtcGetCUBINSize(program, bytes);
}

EXPORTED int nvrtcGetPTX(Handle program, char* image) { return nvrtcGetCUBIN(program, image); }
