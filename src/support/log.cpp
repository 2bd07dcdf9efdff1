#include "support/log.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>

namespace ferry {
namespace {
std::atomic<int> log_rank{-1};
}

void set_log_rank(int rank) { log_rank = rank; }

void say(std::string_view line) {
  const int rank = log_rank;
  const auto text = rank < 0 ? fmt::format("ferry: {}\n", line) : fmt::format("ferry[{}]: {}\n", rank, line);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void say_once(const std::string& topic, std::string_view line) {
  static std::mutex mutex;
  static auto* const topics = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (topics->insert(topic).second) say(line);
}

}  // namespace ferry
