// The forms that a report takes. docs/reports.md describes them.
#pragma once
#include "report/summary.hpp"

namespace ferry::report {

std::string as_table(const Summary& summary);
std::string as_json(const Summary& summary);

std::string rounded_time(double seconds);

}  // namespace ferry::report
