#include "catalog.hpp"

#include <array>

namespace ferry::bench {

std::span<const Test> all_tests() {
  using enum Metric;
  constexpr std::size_t KiB = 1024, MiB = KiB * KiB;
  static constexpr std::array tests{
      Test{"latency", "Latency", Family::pair, Operation::ping_pong, latency, 4 * MiB},
      Test{"bw", "Bandwidth", Family::pair, Operation::stream, bandwidth, 4 * MiB},
      Test{"bibw", "Bandwidth in both directions", Family::pair, Operation::both_ways, bandwidth, 4 * MiB},
      Test{"mbw_mr", "Bandwidth of many pairs", Family::pair, Operation::many_pairs, bandwidth, 4 * MiB},
      Test{"allreduce", "MPI_Allreduce", Family::collective, Operation::allreduce, latency, MiB},
      Test{"reduce", "MPI_Reduce", Family::collective, Operation::reduce, latency, MiB},
      Test{"bcast", "MPI_Bcast", Family::collective, Operation::bcast, latency, MiB},
      Test{"gather", "MPI_Gather", Family::collective, Operation::gather, latency, MiB},
      Test{"scatter", "MPI_Scatter", Family::collective, Operation::scatter, latency, MiB},
      Test{"allgather", "MPI_Allgather", Family::collective, Operation::allgather, latency, MiB},
      Test{"alltoall", "MPI_Alltoall", Family::collective, Operation::alltoall, latency, MiB},
      Test{"reduce_scatter", "MPI_Reduce_scatter", Family::collective, Operation::reduce_scatter, latency,
           MiB},
      Test{"put", "MPI_Put", Family::one_sided, Operation::put, latency, 4 * MiB},
      Test{"get", "MPI_Get", Family::one_sided, Operation::get, latency, 4 * MiB},
      Test{"put_bw", "Bandwidth of MPI_Put", Family::one_sided, Operation::put, bandwidth, 4 * MiB},
      Test{"get_bw", "Bandwidth of MPI_Get", Family::one_sided, Operation::get, bandwidth, 4 * MiB},
      Test{"pack", "MPI_Pack of a vector type", Family::pack, Operation::pack, latency, 4 * MiB},
      Test{"halo", "3-D halo exchange", Family::halo, Operation::halo, latency, 128 * KiB},
      Test{"step", "A solver's step", Family::step, Operation::step, latency, MiB}};
  return tests;
}

const Test* find_test(std::string_view name) {
  if (name.starts_with("osu_")) name.remove_prefix(4);
  if (name == "put_latency" || name == "get_latency") name = name.substr(0, 3);
  for (const Test& test : all_tests()) {
    if (test.name == name) return &test;
  }
  return nullptr;
}

}  // namespace ferry::bench
