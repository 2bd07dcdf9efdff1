// A rank serves its window to another node only while it polls, unless its helper may call MPI. Some host
// MPIs poll for it. On the others, while it has such a window, it enters a collective call only once the
// window's other ranks in that call have come to it too. None of them can then be waiting for it.
#pragma once
#include "rma/service.hpp"

namespace ferry::rma {

// They need the lock.
inline bool needs_polling(Group& group) {
  return !group.on_one_node() && !engine().job.all_have(Threading::raised);
}
void add_polled(Service& service);
void remove_polled(Service& service);

inline constinit std::atomic<bool> any_polled_windows{false};
void await_origins_among(const std::function<int(MPI_Group*)>& get_group, MPI_Comm inter = MPI_COMM_NULL);

// Every rank of a blocking collective call makes one of these first, without the lock.
inline void await_origins(MPI_Comm comm) {
  if (any_polled_windows.load(std::memory_order_relaxed) && comm != MPI_COMM_NULL)
    await_origins_among([comm](MPI_Group* group) { return PMPI_Comm_group(comm, group); }, comm);
}
inline void await_origins_of_window(MPI_Win window) {
  if (any_polled_windows.load(std::memory_order_relaxed) && window != MPI_WIN_NULL)
    await_origins_among([window](MPI_Group* group) { return PMPI_Win_get_group(window, group); });
}
inline void await_origins_of_file(MPI_File file) {
  if (any_polled_windows.load(std::memory_order_relaxed) && file != MPI_FILE_NULL)
    await_origins_among([file](MPI_Group* group) { return PMPI_File_get_group(file, group); });
}
inline void await_origins_of_group(MPI_Group members) {
  if (any_polled_windows.load(std::memory_order_relaxed) && members != MPI_GROUP_NULL &&
      members != MPI_GROUP_EMPTY)
    await_origins_among(
        [members](MPI_Group* group) { return PMPI_Group_union(members, MPI_GROUP_EMPTY, group); });
}

}  // namespace ferry::rma
