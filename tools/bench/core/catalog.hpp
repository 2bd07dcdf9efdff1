// The tests, and what sets each apart.
#pragma once
#include <cstddef>
#include <span>
#include <string_view>

namespace ferry::bench {

enum class Family { pair, collective, one_sided, pack, halo, step };

enum class Operation {
  ping_pong,
  stream,
  both_ways,
  many_pairs,
  allreduce,
  reduce,
  bcast,
  gather,
  scatter,
  allgather,
  alltoall,
  reduce_scatter,
  put,
  get,
  pack,
  halo,
  step
};

enum class Metric { latency, bandwidth };

struct Test {
  std::string_view name;
  std::string_view title;
  Family family;
  Operation operation;
  Metric metric;
  std::size_t default_max_bytes;

  bool reduces() const {
    return operation == Operation::allreduce || operation == Operation::reduce ||
           operation == Operation::reduce_scatter;
  }
  std::string_view unit() const { return metric == Metric::latency ? "us" : "MB/s"; }
};

std::span<const Test> all_tests();

// Also takes the OSU benchmarks' names. Null if there is no such test.
const Test* find_test(std::string_view name);

}  // namespace ferry::bench
