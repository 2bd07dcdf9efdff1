#pragma once
#include "report/summary.hpp"

namespace ferry::report {

// A sentence for each change that would spare a tenth of the time, or more.
std::vector<std::string> advice_on(const Summary& summary);

}  // namespace ferry::report
