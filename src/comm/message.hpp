#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace regrad::comm {

/// What one rank tells all the others. Tensors go another way: see World::exchange.
struct Message {
  enum class Kind {
    term,      ///< of a sum, in the midst of a call
    ballot,    ///< the end of a call
    failure,   ///< the same, where the call threw
    notice,    ///< rank 0 has done something for all, whether or not they wait for it
    farewell,  ///< the last
  };

  Kind kind;
  std::string subject{};
  std::string text{};
  std::vector<double> numbers{};

  std::string encode() const;
  static Message decode(std::string_view bytes);
};

}  // namespace regrad::comm
