#include "harness/thread_check.hpp"

#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "support/loaded_object.hpp"
#include "support/process.hpp"

namespace test {
namespace {

// Every argument of an MPI call is an integer or a pointer, and none has more than these.
using Word = long;
using Call = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

struct Watched {
  std::string name;
  Call call = nullptr;
  long count = 0;
};
constexpr std::size_t most_watched = 512;
auto* const watched = new std::array<Watched, most_watched>;
std::thread::id permitted_thread;

template <class... Words>
[[gnu::noinline]] Word check_and_call(std::size_t index, Words... words) {
  if (std::this_thread::get_id() != permitted_thread) {
    std::fprintf(stderr, "Ferry called %s on another thread.\n", watched->at(index).name.c_str());
    std::abort();
  }
  ++watched->at(index).count;
  return watched->at(index).call(words...);
}

// It passes on more words than the caller gave, which the sanitizer would take for an overrun.
template <std::size_t Index>
__attribute__((no_sanitize("address", "thread"))) Word stand_in(Word a, Word b, Word c, Word d, Word e,
                                                                Word f, Word g, Word h, Word i, Word j,
                                                                Word k, Word l, Word m, Word n) {
  return check_and_call(Index, a, b, c, d, e, f, g, h, i, j, k, l, m, n);
}

template <std::size_t... Indices>
constexpr auto stand_ins(std::index_sequence<Indices...>) {
  return std::array<Call, most_watched>{stand_in<Indices>...};
}

}  // namespace

int thread_level_asked() {
  const std::map<std::string, int> levels{{"", MPI_THREAD_SINGLE},
                                          {"single", MPI_THREAD_SINGLE},
                                          {"funneled", MPI_THREAD_FUNNELED},
                                          {"serialized", MPI_THREAD_SERIALIZED},
                                          {"multiple", MPI_THREAD_MULTIPLE}};
  return levels.at(ferry::environment_variable("TEST_THREAD_LEVEL"));
}

long calls_of_host_mpi(const std::string& name) {
  const auto* const found = std::ranges::find(*watched, name, &Watched::name);
  return found == watched->end() ? 0 : found->count;
}

void forbid_mpi_calls_in_other_threads() {
  static constexpr auto all = stand_ins(std::make_index_sequence<most_watched>());
  permitted_thread = std::this_thread::get_id();
  std::size_t count = 0;
  for (const ferry::LoadedObject& object : ferry::LoadedObject::all()) {
    if (object.path().find("libferry-") == std::string::npos) continue;
    for (const ferry::Slot& slot : object.slots_starting_with("PMPI")) {
      watched->at(count) = {slot.symbol, reinterpret_cast<Call>(dlsym(RTLD_DEFAULT, slot.symbol.c_str()))};
      object.fill(slot, reinterpret_cast<void*>(all.at(count++)));
    }
  }
  if (count == 0) throw std::logic_error("Ferry's calls of the host MPI were not found");
}

}  // namespace test
