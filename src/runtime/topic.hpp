#pragma once
#include <cstdint>

namespace ferry {

// What a control message is about. Ranks work topics out without talking, each from one that they share.
// Values below 2^63 are for Ferry's fixed ones, and 0 for none.
using Topic = std::uint64_t;

// The finaliser of SplitMix64, twice, so that topics in use at once never meet in practice.
constexpr Topic subtopic(Topic topic, std::uint64_t number) {
  const auto mix = [](std::uint64_t x) {
    x = (x ^ x >> 30U) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27U) * 0x94D049BB133111EB;
    return x ^ x >> 31U;
  };
  return mix(mix(topic) + number) | Topic{1} << 63U;
}

// A collective, as all ranks of its communicator name it. Without a `communicator` it has no topic.
struct CallId {
  Topic communicator = 0;
  std::uint64_t number = 0;
  std::uint64_t start = 0;  // of a persistent one, from 1

  Topic topic() const { return subtopic(subtopic(communicator, number), start); }
};

namespace topics {
// Roots of others.
constexpr Topic world = 1, communicators = 2, transfers = 3, slots = 16;
// About a pair of ranks.
constexpr Topic freed_allocation = 4, block_table = 5, forget_block_tables = 6, receives_on_host = 9,
                probed_ticket = 10, mailbox = 11, slot_offer = 12, outbox = 13, late_failure = 14,
                descriptors_refused = 17;
// About a communicator.
constexpr Topic failed_call = 7, launch_request = 8, enqueued_collective = 15, skipped_agreement = 18;
}  // namespace topics

}  // namespace ferry
