#include "rma/polled_windows.hpp"

#include "runtime/communicator.hpp"

namespace ferry::rma {
namespace {

// In the order of their making, which any two ranks agree on.
auto* const polled_services = new std::vector<Service*>;

}  // namespace

// Its blocking point-to-point calls are polled too.
void add_polled(Service& service) {
  if (PollingFromHostMpi::is_possible()) return;
  polled_services->push_back(&service);
  any_polled_windows = true;
  count_urgent(1);
}

void remove_polled(Service& service) {
  if (std::erase(*polled_services, &service) == 0) return;
  any_polled_windows = !polled_services->empty();
  count_urgent(-1);
}

void await_origins_among(const std::function<int(MPI_Group*)>& get_group, MPI_Comm inter) {
  const Lock lock;
  OwnedGroup callers(get_group);
  if (inter != MPI_COMM_NULL && Communicator::of(inter).place().inter)
    callers.append(OwnedGroup(inter, true));
  for (Service* const service : std::vector(*polled_services)) {
    std::vector<int> members = service->group().members_in(callers.get());
    std::ranges::sort(members);
    if (std::ranges::binary_search(members, service->rank())) service->barrier(members);
  }
}

}  // namespace ferry::rma
