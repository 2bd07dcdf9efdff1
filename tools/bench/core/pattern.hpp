// Data that any rank can work out.
#pragma once
#include <cstdint>

#include "buffer.hpp"

namespace ferry::bench {

// Word `index` of an endless stream, of which there is one for each key.
std::uint64_t pattern_word(std::uint64_t key, std::uint64_t index);

// Appends the stream of block `block` of rank `rank`.
void append_pattern(Bytes& to, std::size_t bytes, std::uint64_t seed, int rank, int block);

// The sum of what ranks [first_rank, end_rank) hold at `count` floats from `first`. The terms are
// small whole numbers, so any order of summing is exact.
Bytes summed_floats(std::uint64_t seed, int first_rank, int end_rank, std::size_t first, std::size_t count);

// It differs in every byte.
Bytes inverted(Bytes bytes);

}  // namespace ferry::bench
