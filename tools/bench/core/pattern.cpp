#include "pattern.hpp"

#include <cstring>

namespace ferry::bench {

std::uint64_t pattern_word(std::uint64_t key, std::uint64_t index) {
  std::uint64_t word = key + (index + 1) * 0x9e3779b97f4a7c15;
  word = (word ^ word >> 31) * 0xd6e8feb86659fd93;
  return word ^ word >> 32;
}

void append_pattern(Bytes& to, std::size_t bytes, std::uint64_t seed, int rank, int block) {
  const std::uint64_t key =
      pattern_word(pattern_word(seed, static_cast<unsigned>(rank)), static_cast<unsigned>(block));
  const std::size_t start = to.size();
  to.resize(start + bytes + sizeof key);  // room for a whole last word
  std::byte* const data = to.data() + start;
  for (std::size_t at = 0; at < bytes; at += sizeof key) {
    const std::uint64_t word = pattern_word(key, at);
    std::memcpy(data + at, &word, sizeof word);
  }
  to.resize(start + bytes);
}

Bytes summed_floats(std::uint64_t seed, int first_rank, int end_rank, std::size_t first, std::size_t count) {
  const auto ranks = static_cast<std::uint64_t>(end_rank - first_rank);
  std::uint64_t weight = 0;
  for (int rank = first_rank; rank < end_rank; ++rank) weight += static_cast<unsigned>(rank % 7 + 1);
  Bytes bytes(count * sizeof(float));
  std::byte* const data = bytes.data();
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t word = pattern_word(seed, first + i);
    const auto sum = static_cast<float>(ranks * (word % 64) + weight * (word / 64 % 8 + 1));
    std::memcpy(data + i * sizeof sum, &sum, sizeof sum);
  }
  return bytes;
}

Bytes inverted(Bytes bytes) {
  const std::size_t count = bytes.size();
  bytes.resize(count + sizeof(std::uint64_t));  // room for a whole last word
  std::byte* const data = bytes.data();
  for (std::size_t at = 0; at < count; at += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, data + at, sizeof word);
    word = ~word;
    std::memcpy(data + at, &word, sizeof word);
  }
  bytes.resize(count);
  return bytes;
}

}  // namespace ferry::bench
