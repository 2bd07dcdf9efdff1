#include "mpi/redirect.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "mpi/declarations.hpp"
#include "mpi/fortran_windows.hpp"
#include "mpi/link_map.hpp"
#include "mpi/other_versions.hpp"
#include "mpi/profiler_dlsym.hpp"
#include "mpi/unknown_calls.hpp"
#include "support/log.hpp"

namespace ferry::mpi {
namespace {

std::atomic<bool> ferry_is_initialised{false};

void redirect_pmpi_imports(const LinkMap& map, const LoadedObject& layer) {
  for (const Slot& slot : layer.slots_starting_with("PMPI")) {
    if (void* const own = map.replacement(layer, slot.symbol, map.definer_of(slot.symbol)))
      layer.fill(slot, own);
  }
  for (const Slot& slot : layer.slots_starting_with("dlsym")) {
    if (slot.symbol == "dlsym") layer.fill(slot, reinterpret_cast<void*>(&profiler_dlsym));
  }
}

// A lookup in the host MPI's own handle never sees Ferry, so that library's symbols must name it. One without
// a PMPI twin stays, since it is the only way to ask the host MPI itself.
void redefine_host_symbols(const LinkMap& map, const LoadedObject& host) {
  if (host.definition_of("MPI_Init") == map.entry_point("MPI_Init")) return;
  if (host.holds(look_up(RTLD_DEFAULT, "MPI_Init"))) {
    return say_once("link order", host.path() +
                                      " comes ahead of Ferry, so GPU buffers will not work; link or "
                                      "preload Ferry first, or use `ferry run`");
  }
  for (const auto& [name, function] : map.entry_points()) {
    if (host.definition_of("P" + name) != nullptr) host.redefine(name, function);
  }
}

// Ferry's own calls would otherwise come back to it through them.
void skip_profilers_of_pmpi_names(const LinkMap& map) {
  for (const Slot& slot : map.ferry().slots_starting_with("PMPI")) {
    const LoadedObject* const first = map.definer_of(slot.symbol);
    const LoadedObject* definer = first;
    while (map.wraps_both_names(definer, slot.symbol)) definer = map.definer_of(slot.symbol, definer);
    if (definer != first) map.ferry().fill(slot, definer->definition_of(slot.symbol));
  }
}

// A profiler that the program links lies between Ferry and the host MPI, and would see no call. So whatever
// leads to Ferry's definitions of its names now leads to its own.
void put_ahead_of_ferry(const LinkMap& map, const LoadedObject& profiler) {
  LinkMap::EntryPoints wrappers;
  for (const auto& [name, function] : map.entry_points()) {
    if (map.definer_of(name, &map.ferry()) == &profiler && map.host()->definition_of(name) != nullptr)
      wrappers.emplace(name, profiler.definition_of(name));
  }
  if (wrappers.empty()) return;
  for (const auto& [name, wrapper] : wrappers) map.ferry().redefine(name, wrapper);
  for (const LoadedObject& caller : map.objects()) {
    for (const Slot& slot : caller.slots_starting_with("MPI")) {
      if (wrappers.contains(slot.symbol) && slot.content() == map.entry_point(slot.symbol))
        caller.fill(slot, wrappers.at(slot.symbol));
    }
  }
}

void order_profiler(const LinkMap& map, const LoadedObject& layer) {
  if (map.host() == nullptr || &layer < &map.ferry()) return;
  if (&layer < map.host()) return put_ahead_of_ferry(map, layer);
  const auto wraps = [&](const auto& entry) { return layer.definition_of(entry.first) != nullptr; };
  if (std::ranges::any_of(map.entry_points(), wraps)) {
    say_once(layer.path(), layer.path() +
                               " is loaded after the MPI library, so the program's calls do not reach it; "
                               "name it in LD_PRELOAD");
  }
}

void redirect_object(const LinkMap& map, const LoadedObject& object) {
  try {
    if (map.host() != nullptr) {
      fit_to_host_mpi(map);
      clear_withdrawn_imports(map, object);
      guard_unknown_calls(map, object);
    }
    if (&object == map.host()) return redefine_host_symbols(map, object);
    if (&object == &map.ferry()) return skip_profilers_of_pmpi_names(map);
    redirect_fortran_window_attributes(object, map.objects());
    if (!map.is_layer_above(object)) return;
    redirect_pmpi_imports(map, object);
    order_profiler(map, object);
  } catch (const Error& error) {
    say_once("redirect " + object.path(),
             std::string(error.what()) + "; GPU buffers will not work through it");
  }
}

void redirect_new_object(const LinkMap& map, const LoadedObject& object) {
  redirect_object(map, object);
  if (map.host() == nullptr || &object == map.host() || !ferry_is_initialised) return;
  redirect_object(map, *map.host());  // it may have come into Ferry's scope since it was loaded
  if (is_mpi_library(object)) {
    say_once(object.path(),
             object.path() + " is a second MPI library, beside " + map.host()->path() +
                 ", and calls that reach it pass Ferry by; name it in LD_PRELOAD for `ferry run`");
  }
}

template <class Work>
void with_link_map(const Work& work) noexcept {
  try {
    work(LinkMap());
  } catch (const std::bad_alloc&) {
    say("cannot redirect MPI calls to Ferry: out of memory");
  }
}

[[gnu::constructor]] void redirect_on_loading() {
  // Other libraries will hold Ferry's addresses, so it must never be unloaded.
  with_link_map([](const LinkMap& map) {
    dlopen(map.ferry().path().c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  });
  redirect_layers_above();
  ferry_is_initialised = true;
}

}  // namespace

void redirect_layers_above() noexcept {
  with_link_map([](const LinkMap& map) {
    for (const LoadedObject& object : map.objects()) redirect_object(map, object);
  });
}

// Each library's _init, from glibc's crti.o, calls this name if anything defines it: after relocation, and
// before that library's constructors. Wrapping dlopen instead would change the run path that it searches.
// It may run before Ferry's own constructors, so nothing here may depend on those.
FERRY_EXPORT void on_library_loaded() noexcept asm("__gmon_start__");

void on_library_loaded() noexcept {
  with_link_map([caller = __builtin_return_address(0)](const LinkMap& map) {
    if (const LoadedObject* const object = map.holder_of(caller)) redirect_new_object(map, *object);
  });
}

}  // namespace ferry::mpi
