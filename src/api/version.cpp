#include "regrad/regrad.hpp"

namespace regrad {

std::string_view version() { return REGRAD_VERSION; }

}  // namespace regrad
