#pragma once
#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "support/numbers.hpp"

namespace ferry::team {

// Short letters between the ranks of one node, in shared memory, which is a microsecond quicker than the
// host MPI. Each seat has a hole, where it puts its letters of a round for all their readers.
class Pigeonholes {
 public:
  static std::size_t bytes_for(std::size_t seats) { return seats * sizeof(Hole); }

  Pigeonholes() = default;
  Pigeonholes(Address shared, std::size_t seats, std::size_t own_seat);

  // Every seat calls it, and a vote must lie between two rounds.
  void begin_round();
  // Returns false if there is no room.
  bool put(std::size_t reader, std::span<const std::byte> letter);
  void publish();

  bool published(std::size_t writer) const;
  // A copy, valid until the next call. Nothing if the writer put none for this seat.
  std::optional<std::span<const std::byte>> take(std::size_t writer);

 private:
  struct Label {
    std::uint32_t reader, bytes;
  };
  struct alignas(64) Hole {
    std::atomic<std::uint64_t> round;
    std::uint64_t bytes;
    std::array<std::byte, 4 * KiB - 2 * sizeof(std::uint64_t)> letters;
  };

  std::span<Hole> holes_;
  std::size_t own_seat_ = 0;
  std::uint64_t round_ = 0;
  // Readers poll the hole, so it is written in one go.
  std::vector<std::byte> outgoing_, incoming_;
};

}  // namespace ferry::team
