// MPI 4.1's looks at several requests. They complete none, and so leave errors to the call that does.
#include <algorithm>
#include <vector>

#include "p2p/completion.hpp"
#include "runtime/engine.hpp"

namespace ferry::p2p {
namespace {

// A user's array after one round of progress, split into Ferry's active requests and the rest.
struct Glance {
  Glance(int count, const MPI_Request* array) {
    const Handles given = handles(count, const_cast<MPI_Request*>(array));
    for_host.assign(given.begin(), given.end());
    advance();
    for (std::size_t i = 0; i < for_host.size(); ++i) {
      const Request* request = find_with_operation(for_host[i]);
      if (request == nullptr) continue;
      for_host[i] = MPI_REQUEST_NULL;
      if (!request->operation) continue;
      ++active;
      if (request->operation->poll() == State::complete)
        complete.push_back({static_cast<int>(i), request->operation.get()});
    }
    submit_pending();
  }

  struct Complete {
    int index;
    const Operation* operation;
  };
  std::vector<MPI_Request> for_host;  // Ferry's are null
  std::vector<Complete> complete;
  std::size_t active = 0;
};

void give_status_at(const Operation& operation, MPI_Status* statuses, int index, int native_code) {
  if (statuses == MPI_STATUSES_IGNORE) return;
  operation.give_status(&statuses[index]);
  if (native_code != MPI_SUCCESS) statuses[index].MPI_ERROR = MPI_SUCCESS;
}

}  // namespace

int peek_all(int count, const MPI_Request* array, int* flag, MPI_Status* statuses) {
  const Lock lock;
  Glance glance(count, array);
  const int code =
      unlocked([&] { return PMPI_Request_get_status_all(count, glance.for_host.data(), flag, statuses); });
  if (code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS) return code;
  if (glance.complete.size() < glance.active) *flag = 0;
  for (const auto& [index, operation] : glance.complete) give_status_at(*operation, statuses, index, code);
  return code;
}

int peek_any(int count, const MPI_Request* array, int* index, int* flag, MPI_Status* status) {
  const Lock lock;
  Glance glance(count, array);
  const int code = unlocked(
      [&] { return PMPI_Request_get_status_any(count, glance.for_host.data(), index, flag, status); });
  if (code != MPI_SUCCESS || glance.active == 0 || (*flag != 0 && *index != MPI_UNDEFINED)) return code;
  *flag = glance.complete.empty() ? 0 : 1;
  *index = glance.complete.empty() ? MPI_UNDEFINED : glance.complete.front().index;
  if (*flag != 0) glance.complete.front().operation->give_status(status);
  return code;
}

int peek_some(int count, const MPI_Request* array, int* found, int* indices, MPI_Status* statuses) {
  const Lock lock;
  Glance glance(count, array);
  const int code = unlocked(
      [&] { return PMPI_Request_get_status_some(count, glance.for_host.data(), found, indices, statuses); });
  if ((code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS) || glance.active == 0) return code;
  if (*found == MPI_UNDEFINED) *found = 0;
  for (const auto& [index, operation] : glance.complete) {
    indices[*found] = index;
    give_status_at(*operation, statuses, (*found)++, code);
  }
  return code;
}

}  // namespace ferry::p2p
