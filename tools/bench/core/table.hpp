// Standard output, in the OSU benchmarks' columns. Whatever is no row starts with '#'.
#pragma once
#include "results.hpp"

namespace ferry::bench {

// Such as "Rank 0 on DEVICE (D) and rank 1 on HOST (H)".
std::string describe_placement(const Results& results);

void print_header(const Results& results);
void print_row(const Results& results, const Row& row);

}  // namespace ferry::bench
