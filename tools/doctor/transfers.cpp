#include "transfers.hpp"

#include <dlfcn.h>

#include <random>

#include "support/counters.hpp"

namespace ferry::doctor {
namespace {

Pair kind_of(const RankFacts& a, const RankFacts& b) {
  if (a.rank == b.rank) return Pair::self;
  if (a.node != b.node) return Pair::other_node;
  return a.gpu == b.gpu ? Pair::same_gpu : Pair::other_gpu;
}

// A sender and a receiver for each kind of pair, in turn.
std::vector<int> choose_pairs(const std::vector<RankFacts>& ranks) {
  std::vector<int> ends(2 * pair_names.size(), Mpi::nobody);
  const auto consider = [&](const RankFacts& a, const RankFacts& b) {
    const std::size_t slot = 2 * static_cast<std::size_t>(kind_of(a, b));
    if (ends[slot] != Mpi::nobody) return;
    ends[slot] = a.rank;
    ends[slot + 1] = b.rank;
  };
  const RankFacts* first = nullptr;
  for (Node& node : by_node(ranks)) {
    std::erase_if(node, [](const RankFacts* facts) { return facts->gpu.empty(); });
    for (const RankFacts* a : node) {
      if (first == nullptr) first = a;
      consider(*first, *a);
      for (const RankFacts* b : node) consider(*a, *b);
    }
  }
  return ends;
}

bool is_concurrent(int rank, const std::vector<RankFacts>& ranks) {
  const RankFacts& own = ranks.at(static_cast<std::size_t>(rank));
  const auto takes_turns = [&](const RankFacts& other) {
    return other.rank != rank && other.gpu == own.gpu &&
           !(own.gpus.devices.front().under_mps && other.gpus.devices.front().under_mps);
  };
  return std::ranges::none_of(ranks, takes_turns);
}

// Returns "ROUTE\nFAILURE", of which either may be empty.
std::string take_part(Mpi& mpi, int rank, const Transfer& transfer) {
  const std::string data = pattern(transfer.bytes);
  const gpu::DeviceBytes out(data);
  const gpu::DeviceBytes in(std::string(data.size(), '\0'));
  const bool receives = rank == transfer.to;
  const auto before = counts_by_route("received");
  try {
    mpi.exchange(out.pointer(), rank == transfer.from ? transfer.to : Mpi::nobody, in.pointer(),
                 receives ? transfer.from : Mpi::nobody, transfer.bytes);
    if (!receives) return "\n";
    std::string taken;
    for (const auto& [route, count] : counts_by_route("received")) {
      if (count > before.at(route)) taken = route;
    }
    return taken + (in.download() == data ? "\n" : "\nthe data arrived wrong");
  } catch (const std::exception& error) {
    return std::string("\n") + error.what();
  }
}

}  // namespace

std::map<std::string, long long> counts_by_route(const std::string& group) {
  const auto counter = reinterpret_cast<long long (*)(const char*)>(dlsym(RTLD_DEFAULT, "ferry_counter"));
  std::map<std::string, long long> counts;
  if (counter == nullptr) return counts;
  for (const std::string_view route : route_names)
    counts[std::string(route)] = counter((group + "." + std::string(route)).c_str());
  return counts;
}

std::string pattern(int bytes) {
  std::minstd_rand numbers(static_cast<unsigned>(bytes));
  std::string data(static_cast<std::size_t>(bytes), '\0');
  for (char& byte : data) byte = static_cast<char>(numbers() % 255 + 1);
  return data;
}

std::vector<Transfer> plan_transfers(Mpi& mpi, const std::vector<RankFacts>& ranks) {
  std::vector<int> ends = choose_pairs(ranks);
  mpi.broadcast(ends);
  std::vector<Transfer> transfers;
  for (std::size_t slot = 0; slot < ends.size(); slot += 2) {
    if (ends[slot] == Mpi::nobody) continue;
    const bool concurrent =
        !ranks.empty() && is_concurrent(ends[slot], ranks) && is_concurrent(ends[slot + 1], ranks);
    for (const int bytes : probe_sizes)
      transfers.push_back(
          {static_cast<Pair>(slot / 2), ends[slot], ends[slot + 1], bytes, "", "", concurrent});
  }
  return transfers;
}

void carry_out(Mpi& mpi, int rank, Transfer& transfer) {
  const bool involved = rank == transfer.from || rank == transfer.to;
  for (const std::string& result : mpi.gather(involved ? take_part(mpi, rank, transfer) : "\n")) {
    const auto newline = result.find('\n');
    transfer.route += result.substr(0, newline);
    if (transfer.failure.empty()) transfer.failure = result.substr(newline + 1);
  }
}

}  // namespace ferry::doctor
