#include "topology.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "core/agreement.hpp"
#include "gpu/inventory.hpp"
#include "support/settings.hpp"

namespace ferry::tune {
namespace {

constexpr std::array kind_names{"one GPU, taking turns", "one GPU, under MPS", "peer GPUs",
                                "GPUs without peer access", "other node"};

// A double holds it exactly.
double hash_of(const std::string& text) {
  return static_cast<double>(std::hash<std::string>()(text) % (std::uint64_t{1} << 52U));
}

// Each rank's value, on every rank.
std::vector<double> gathered(bench::Mpi& mpi, double own) {
  std::vector<double> all(narrow<std::size_t>(mpi.ranks()));
  all[narrow<std::size_t>(mpi.rank())] = own;
  mpi.combine(all, bench::Combine::sum);
  return all;
}

std::string node_name(const bench::Mpi& mpi) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  const std::size_t per_node = settings().ranks_per_node;
  return fmt::format("{} {}", host.data(),
                     per_node == 0 ? 0 : narrow<std::size_t>(mpi.rank_on_node()) / per_node);
}

}  // namespace

const char* name_of(PairKind kind) { return kind_names.at(static_cast<std::size_t>(kind)); }

bool Topology::has(PairKind kind) const { return std::ranges::count(pairs, kind, &Pair::kind) > 0; }

Topology survey(bench::Mpi& mpi, int number) {
  const gpu::Inventory inventory = gpu::take_inventory();
  const gpu::DeviceFacts& own = inventory.devices.at(narrow<std::size_t>(number) % inventory.devices.size());
  const std::vector<double> nodes = gathered(mpi, hash_of(node_name(mpi)));
  const std::vector<double> gpus = gathered(mpi, hash_of(own.uuid));
  const auto me = narrow<std::size_t>(mpi.rank());
  const auto kind_with = [&](std::size_t other) {
    if (nodes[other] != nodes[me]) return PairKind::other_node;
    if (gpus[other] == gpus[me]) return own.under_mps ? PairKind::same_gpu : PairKind::taking_turns;
    const auto is_its_gpu = [&](int peer) {
      return hash_of(inventory.devices.at(narrow<std::size_t>(peer)).uuid) == gpus[other];
    };
    return std::ranges::any_of(own.peers, is_its_gpu) ? PairKind::peer_gpus : PairKind::no_peer_access;
  };

  const auto none = static_cast<double>(nodes.size() * nodes.size());
  std::vector<double> firsts(kind_names.size(), none);  // each pair as one number
  for (std::size_t other = me + 1; other < nodes.size(); ++other) {
    double& first = firsts[static_cast<std::size_t>(kind_with(other))];
    first = std::min(first, static_cast<double>(me * nodes.size() + other));
  }
  mpi.combine(firsts, bench::Combine::min);

  Topology topology{{},
                    narrow<int>(std::set(nodes.begin(), nodes.end()).size()),
                    fmt::format("{}, with a driver for {}", own.name, inventory.driver)};
  for (std::size_t kind = 0; kind < firsts.size(); ++kind) {
    const auto pair = static_cast<std::int64_t>(firsts[kind]);
    if (firsts[kind] < none)
      topology.pairs.push_back(
          {static_cast<PairKind>(kind), narrow<int>(pair / mpi.ranks()), narrow<int>(pair % mpi.ranks())});
  }
  return topology;
}

}  // namespace ferry::tune
