#pragma once
#include <optional>

#include "report/summary.hpp"

namespace ferry::report {

// The rank that waits least for its peers, and by how much the others wait longer, if that is a tenth of the
// run.
std::optional<RankTime> late_rank_of(const Summary& summary);

// A sentence for each change that would spare a tenth of the time, or more.
std::vector<std::string> advice_on(const Summary& summary);

}  // namespace ferry::report
