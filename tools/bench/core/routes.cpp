#include "routes.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>

namespace ferry::bench {
namespace {

// The last stands for MPI_Pack, which takes no route.
constexpr std::array route_names{"eager", "self",     "mailbox", "ipc",    "shared", "native", "pipeline",
                                 "nccl",  "pairwise", "levels",  "served", "staged", "kernel"};

auto counter_function() {
  return reinterpret_cast<long long (*)(const char*)>(dlsym(RTLD_DEFAULT, "ferry_counter"));
}

double counter(const std::string& name) {
  static const auto read = counter_function();
  return read == nullptr ? 0 : static_cast<double>(std::max(read(name.c_str()), 0LL));
}

double uses_of(Family family, const std::string& route) {
  switch (family) {
    case Family::collective: return counter("collectives." + route);
    case Family::one_sided: return counter("one_sided." + route);
    case Family::pack: return route == "kernel" ? counter("kernel_launches") : 0;
    default: return counter("sent." + route) + counter("received." + route);
  }
}

}  // namespace

bool ferry_is_loaded() { return counter_function() != nullptr; }

RouteWatch::RouteWatch(Family family) : family_(family) {
  for (const char* route : route_names) before_.push_back(uses_of(family, route));
}

std::vector<std::string> RouteWatch::taken(Mpi& mpi) const {
  std::array<double, route_names.size()> uses{};
  for (std::size_t i = 0; i < uses.size(); ++i) uses[i] = uses_of(family_, route_names[i]) - before_[i];
  mpi.combine(uses, Combine::sum);
  std::vector<std::string> routes;
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (uses[i] > 0) routes.emplace_back(route_names[i]);
  }
  return routes;
}

}  // namespace ferry::bench
