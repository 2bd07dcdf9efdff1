#include "exercise.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "support/counters.hpp"
#include "support/text.hpp"
#include "transfers.hpp"

namespace ferry::doctor {
namespace {

int value_at(int rank, int place) { return (place % 1009 + 1) * (rank % 1009 + 1); }

template <class Value>
std::string ints(int count, const Value& value) {
  std::string bytes(static_cast<std::size_t>(count) * sizeof(int), '\0');
  for (int i = 0; i < count; ++i) {
    const int each = value(i);
    std::memcpy(&bytes[static_cast<std::size_t>(i) * sizeof each], &each, sizeof each);
  }
  return bytes;
}

// Returns a line for each call that went wrong.
std::string try_calls(Mpi& mpi, const Place& place, int count, const char* how) {
  const gpu::DeviceBytes out(ints(2 * count, [&](int i) { return value_at(place.rank, i); }));
  std::string failures;
  const auto attempt = [&](const char* what, const auto& call, const auto& expected) {
    const gpu::DeviceBytes in(ints(count, [](int) { return 0; }));
    std::string failure;
    try {
      call(in.pointer());
      if (in.download() != ints(count, expected)) failure = "the data arrived wrong";
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (!failure.empty()) failures += fmt::format("{} of {} ints{}: {}\n", what, count, how, failure);
  };
  const int previous = (place.rank + place.size - 1) % place.size;
  for (const int stride : {1, 2}) {
    attempt(
        stride == 1 ? "A message" : "A strided message",
        [&](void* in) { mpi.shift(out.pointer(), stride, in, count); },
        [&](int i) { return value_at(previous, i * stride); });
  }
  unsigned factor = 0;
  for (int rank = 0; rank < place.size; ++rank) factor += static_cast<unsigned>(value_at(rank, 0));
  attempt(
      "A sum", [&](void* in) { mpi.sum(out.pointer(), in, count); },
      [&](int i) { return static_cast<int>(factor * static_cast<unsigned>(value_at(0, i))); });
  return failures;
}

std::string routes_so_far() {
  auto received = counts_by_route("received"), collectives = counts_by_route("collectives");
  std::vector<std::string> taken;
  for (const std::string_view name : route_names) {
    const std::string route(name);
    if (received[route] > 0 || collectives[route] > 0) taken.push_back(route);
  }
  return join(taken, ", ");
}

}  // namespace

Findings exercise(Mpi& mpi, const Place& place, const std::vector<RankFacts>& ranks) {
  std::vector all_have_gpus{
      std::ranges::none_of(ranks, [](const RankFacts& each) { return each.gpu.empty(); }) ? 1 : 0};
  mpi.broadcast(all_have_gpus);
  if (all_have_gpus[0] == 0) return {};
  std::string failures;
  const auto try_sizes = [&](const char* how) {
    for (const int count : {1, 255, 4099, 65536, 1 << 20}) failures += try_calls(mpi, place, count, how);
  };
  try_sizes("");
  if (const auto enqueue_on = reinterpret_cast<void* (*)(void*)>(dlsym(RTLD_DEFAULT, "ferry_enqueue_on"))) {
    void* const before = enqueue_on(nullptr);
    try_sizes(", enqueued");
    enqueue_on(before);
  }
  Findings findings;
  int rank = 0;
  for (const std::string& lines : mpi.gather(failures)) {
    for (const std::string& line : split(lines, '\n'))
      findings.push_back({Severity::fault, "transfer-failed", line + ".", "Report this output.", {rank}});
    ++rank;
  }
  if (place.rank == 0 && findings.empty())
    findings.push_back({Severity::note, "routes-checked",
                        fmt::format("Every byte was right, by these routes: {}.", routes_so_far()),
                        "None is needed."});
  return findings;
}

}  // namespace ferry::doctor
