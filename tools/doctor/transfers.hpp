// Real messages between GPU buffers, through Ferry.
#pragma once
#include <array>
#include <map>

#include "host.hpp"
#include "report.hpp"

namespace ferry::doctor {

// One below every threshold at which Ferry or an MPI changes its method, and one above.
inline constexpr std::array probe_sizes{1 << 10, 4 << 20};
// No byte is zero, and a chunk that is out of place shows.
std::string pattern(int bytes);

// One group of Ferry's counters, such as "received". Empty if Ferry is not loaded.
std::map<std::string, long long> counts_by_route(const std::string& group);

// Collective. Messages for one pair of each kind that the job has; only rank 0's `ranks` count.
std::vector<Transfer> plan_transfers(Mpi& mpi, const std::vector<RankFacts>& ranks);
// Collective. Fills in the route and any failure on rank 0.
void carry_out(Mpi& mpi, int rank, Transfer& transfer);

}  // namespace ferry::doctor
