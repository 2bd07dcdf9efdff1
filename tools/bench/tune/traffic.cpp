#include "traffic.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/agreement.hpp"
#include "core/pattern.hpp"
#include "support/numbers.hpp"

namespace ferry::tune {
namespace {

using bench::Bytes;
using bench::Operation;

constexpr std::size_t kernel_bytes = 4 * KiB;

// Part of the sum of the sources of ranks [first_rank, end_rank).
Bytes summed_sources(int first_rank, int end_rank, std::size_t offset, std::size_t bytes) {
  return bench::summed_floats(1, first_rank, end_rank, offset / sizeof(float), bytes / sizeof(float));
}

const bench::Test& test_of(Operation operation) {
  return *std::ranges::find(bench::all_tests(), operation, &bench::Test::operation);
}

bool has_block_for_each_rank(Operation operation) {
  constexpr std::array all{Operation::gather, Operation::scatter, Operation::allgather, Operation::alltoall,
                           Operation::reduce_scatter};
  return std::ranges::count(all, operation) > 0;
}

}  // namespace

std::string Traffic::name() const {
  if (!pair) return std::string(test_of(operation).name);
  return std::string(operation == Operation::step ? "step, " : "round trip, ") + name_of(pair->kind);
}

Exerciser::Exerciser(const bench::Gpu& gpu, const bench::Mpi& mpi, std::size_t most_bytes)
    : gpu_(gpu),
      rank_(mpi.rank()),
      ranks_(mpi.ranks()),
      source_(bench::Memory::device, most_bytes, &gpu),
      target_(bench::Memory::device, most_bytes, &gpu),
      scratch_(bench::Memory::device, kernel_bytes, &gpu) {
  source_.write(summed_sources(rank_, rank_ + 1, 0, most_bytes));
  scratch_.write(Bytes(kernel_bytes));
}

bool Exerciser::fits(const Traffic& traffic) const {
  return traffic.bytes * (has_block_for_each_rank(traffic.operation) ? narrow<std::size_t>(ranks_) : 1) <=
         source_.size();
}

void Exerciser::run(bench::Mpi& mpi, const Traffic& traffic) {
  if (!traffic.pair) {
    counts_.assign(
        traffic.operation == Operation::reduce_scatter ? narrow<std::size_t>(ranks_) : 1,
        bench::as_count(traffic.bytes / (test_of(traffic.operation).reduces() ? sizeof(float) : 1)));
    return mpi.collective(traffic.operation, source_.data(), target_.data(), counts_.data());
  }
  const auto [kind, first, second] = *traffic.pair;
  if (rank_ != first && rank_ != second) return;
  const int peer = first + second - rank_;
  const bench::Message out{source_.data(), bench::as_count(traffic.bytes)}, in{target_.data(), out.count};
  if (traffic.operation == Operation::ping_pong) {
    if (rank_ == first) mpi.send(out, peer, 0);
    mpi.receive(in, peer, 0);
    if (rank_ == second) mpi.send(out, peer, 0);
    return;
  }
  gpu_.add(scratch_.data(), scratch_.data(), scratch_.data(), kernel_bytes);
  gpu_.synchronize();
  mpi.start_receive(in, peer, 0);
  mpi.start_send(out, peer, 0);
  mpi.wait_for_all();
}

// Empty on a rank that receives nothing.
Bytes Exerciser::expected(const Traffic& traffic) const {
  const std::size_t bytes = traffic.bytes, own_block = narrow<std::size_t>(rank_) * bytes;
  if (const auto& pair = traffic.pair) {
    const int peer = pair->first + pair->second - rank_;
    return rank_ == pair->first || rank_ == pair->second ? summed_sources(peer, peer + 1, 0, bytes) : Bytes();
  }
  const bool to_root = traffic.operation == Operation::reduce || traffic.operation == Operation::gather;
  if (rank_ == 0 ? traffic.operation == Operation::bcast : to_root) return {};
  switch (traffic.operation) {
    case Operation::allreduce:
    case Operation::reduce: return summed_sources(0, ranks_, 0, bytes);
    case Operation::reduce_scatter: return summed_sources(0, ranks_, own_block, bytes);
    case Operation::bcast: return summed_sources(0, 1, 0, bytes);
    case Operation::scatter: return summed_sources(0, 1, own_block, bytes);
    default: break;
  }
  Bytes all;
  for (int each = 0; each < ranks_; ++each) {
    const Bytes block =
        summed_sources(each, each + 1, traffic.operation == Operation::alltoall ? own_block : 0, bytes);
    all.insert(all.end(), block.begin(), block.end());
  }
  return all;
}

bool Exerciser::check(bench::Mpi& mpi, const Traffic& traffic) {
  const Bytes right = expected(traffic);
  target_.write(bench::inverted(right));
  run(mpi, traffic);
  const Bytes found = target_.read(right.size());
  return right.empty() || std::memcmp(found.data(), right.data(), right.size()) == 0;
}

}  // namespace ferry::tune
