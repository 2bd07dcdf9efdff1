#include "sizes.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <stdexcept>

namespace ferry::bench {
namespace {

std::size_t parse_size(const std::string& text, std::size_t if_empty) {
  if (text.empty()) return if_empty;
  std::size_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view suffix = rest;
  const std::size_t place = suffix.size() == 1 ? std::string_view("kKmMgG").find(suffix) : std::string::npos;
  if (error == std::errc::invalid_argument || (!suffix.empty() && place == std::string::npos))
    throw std::invalid_argument("-m: '" + text + "' is not a size such as 4096, 64k or 4M");
  const std::size_t shift = suffix.empty() ? 0 : 10 * (place / 2 + 1);
  if (error != std::errc{} || number > std::size_t{INT_MAX} >> shift)
    throw std::invalid_argument("-m: a size must be below 2 GiB");
  return number << shift;
}

// The faces of cubes of doubles whose edges are powers of two.
std::vector<std::size_t> face_sizes(std::size_t least, std::size_t most) {
  std::vector<std::size_t> sizes;
  for (std::size_t bytes = sizeof(double); bytes <= most; bytes *= 4) {
    if (bytes >= least) sizes.push_back(bytes);
  }
  return sizes;
}

std::vector<std::size_t> doubling_sizes(std::size_t least, std::size_t most, std::size_t element) {
  std::vector<std::size_t> sizes;
  const std::size_t first = (least + element - 1) / element * element;
  for (std::size_t bytes = first; bytes <= most; bytes = std::max(2 * bytes, element)) sizes.push_back(bytes);
  return sizes;
}

}  // namespace

std::vector<std::size_t> sizes_within(const std::string& range, const Options& options) {
  const Test& test = *options.test;
  const std::size_t colon = range.find(':');
  const bool has_min = colon != std::string::npos;
  std::size_t least = parse_size(has_min ? range.substr(0, colon) : "", 1);
  const std::size_t most = parse_size(has_min ? range.substr(colon + 1) : range, test.default_max_bytes);
  std::size_t element = test.reduces() || test.family == Family::step ? sizeof(float) : 1;
  if (test.family == Family::pack) {
    element = options.block_bytes;
    least = std::max(least, element);
  }
  auto sizes = test.family == Family::halo ? face_sizes(least, most) : doubling_sizes(least, most, element);
  if (sizes.empty()) {
    throw std::invalid_argument("-m: " + std::string(test.name) + " has no size from " +
                                std::to_string(least) + " to " + std::to_string(most) + " bytes");
  }
  return sizes;
}

}  // namespace ferry::bench
