#include "mpi/unknown_calls.hpp"

#include <algorithm>
#include <array>

#include "compat/gpu_claim.hpp"
#include "gpu/memory.hpp"
#include "runtime/engine.hpp"
#include "runtime/errors.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace ferry::mpi {
namespace {

// Only its name tells that a call moves data. Any other could be refused for what a register happened to
// hold.
bool moves_data(const std::string& name) {
  constexpr std::array verbs{"send",   "recv", "bcast", "gather",     "scatter", "alltoall",
                             "reduce", "scan", "put",   "accumulate", "rget",    "fetch",
                             "swap",   "pack", "_read", "iread",      "write",   "get_notify"};
  const std::string lower = normalized(name);
  const auto has = [&](const char* part) { return lower.find(part) != std::string::npos; };
  return std::ranges::any_of(verbs, has) &&
         std::ranges::none_of(std::array{"_t_", "size", "attr", "_win_"}, has);
}

// Every parameter of MPI's is an integer or a pointer, and none has this many. In both calling conventions it
// is harmless to pass on more than were given.
template <std::size_t>
using Argument = Address;
constexpr std::size_t most_arguments = 16, most_unknown_calls = 128;
// Every buffer of MPI's is among the first so many.
constexpr std::size_t arguments_to_check = 6;

struct UnknownCall {
  std::string name;
  void *exported, *native;  // under its MPI name and its PMPI name
};
constinit const std::vector<UnknownCall>* unknown_calls = nullptr;

[[gnu::noinline]] int check_arguments(const UnknownCall& call, std::span<const Address> arguments) noexcept {
  try {
    const auto is_on_gpu = [](Address each) { return gpu::kind_of(each) == gpu::Kind::device; };
    if (std::ranges::none_of(arguments.first(arguments_to_check), is_on_gpu) ||
        (running_engine != nullptr && compat::host_mpi_claims_gpu_support().value_or(false)))
      return MPI_SUCCESS;
    throw Error(Fault::buffer,
                "this version of Ferry does not know the call, so its buffers must be in host memory");
  } catch (...) {
    return raise(call.name.c_str(), MPI_COMM_NULL, std::current_exception());
  }
}

template <std::size_t Call, std::size_t... Index>
int checked_call(Argument<Index>... arguments) {
  const UnknownCall& call = (*unknown_calls)[Call];
  const int code = check_arguments(call, std::array{arguments...});
  return code != MPI_SUCCESS ? code
                             : reinterpret_cast<int (*)(Argument<Index>...)>(call.native)(arguments...);
}

template <std::size_t... Call, std::size_t... Index>
void* checked_call_at(std::size_t place, std::index_sequence<Call...>, std::index_sequence<Index...>) {
  using Function = int (*)(Argument<Index>...);
  return reinterpret_cast<void*>(
      std::array<Function, sizeof...(Call)>{&checked_call<Call, Index...>...}[place]);
}

std::vector<UnknownCall> find_unknown_calls(const LinkMap& map) {
  std::vector<UnknownCall> found;
  for (const std::string& pmpi_name : map.host()->definitions_starting_with("PMPI")) {
    const std::string name = pmpi_name.substr(1);
    const bool is_fortran = std::ranges::none_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
    if (map.entry_point(name) != nullptr || is_fortran || !moves_data(name)) continue;
    if (found.size() == most_unknown_calls) {
      say("the MPI library is much newer than Ferry; a GPU buffer in " + name +
          " and other new calls may crash it");
      break;
    }
    found.push_back({name, map.host()->definition_of(name), map.host()->definition_of(pmpi_name)});
  }
  return found;
}

}  // namespace

void guard_unknown_calls(const LinkMap& map, const LoadedObject& object) {
  static const auto* const all = unknown_calls = new std::vector(find_unknown_calls(map));
  if (all->empty() || &object == &map.ferry()) return;
  const auto checked = [](std::size_t place) {
    return checked_call_at(place, std::make_index_sequence<most_unknown_calls>(),
                           std::make_index_sequence<most_arguments>());
  };
  if (&object == map.host()) {
    for (std::size_t place = 0; place < all->size(); ++place)
      object.redefine((*all)[place].name, checked(place));
    return;
  }
  // Language bindings and profilers go by the PMPI name.
  for (const char* prefix : {"MPI", "PMPI"}) {
    for (const Slot& slot : object.slots_starting_with(prefix)) {
      const bool is_pmpi = slot.symbol.starts_with('P');
      const auto call = std::ranges::find(*all, slot.symbol.substr(is_pmpi ? 1 : 0), &UnknownCall::name);
      if (call != all->end() && (is_pmpi || slot.content() == call->exported))
        object.fill(slot, checked(static_cast<std::size_t>(call - all->begin())));
    }
  }
}

}  // namespace ferry::mpi
