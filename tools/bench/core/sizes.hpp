#pragma once
#include "options.hpp"

namespace ferry::bench {

// The sizes that the test takes within "[MIN:]MAX", either of which may be left out. Throws if there are
// none.
std::vector<std::size_t> sizes_within(const std::string& range, const Options& options);

}  // namespace ferry::bench
