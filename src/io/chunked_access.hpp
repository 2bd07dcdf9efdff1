// A long file access, as the host MPI's blocking calls on one chunk after another. The next chunk's copy runs
// meanwhile.
#pragma once
#include "io/access.hpp"
#include "runtime/group.hpp"
#include "runtime/operation.hpp"
#include "runtime/topic.hpp"

namespace ferry::io {

// The ranks that opened a file. The topic is 0 if they cannot work together.
struct FileGroup {
  std::shared_ptr<Group> group;
  Topic topic = 0;
};

// For a GPU buffer. 0 if it fits one, or if MPI's rules forbid cutting the access: it must be atomic, or the
// shared file pointer decides where it goes. One that is `deferred` beyond its call needs at least one,
// except in the last case.
std::size_t chunks_needed(const Access& access, bool deferred = false);

// With any memory, in that many calls. Those that this rank does not need are empty.
int access_in_chunks(const Access& access, const FileGroup& ranks, std::size_t rounds, MPI_Status* status);

// For a non-blocking call, whose chunks are independent accesses that its Wait or Test makes. A collective
// one also makes the host MPI's call, on no elements.
std::unique_ptr<Operation> start_in_chunks(Access access, const HostCall& host_call);
// They must end before the file is closed, even if the user has freed the request.
bool has_chunks_under_way(MPI_File file);

// Logs an access to GPU memory, and starts its record.
void begin_report(Operation& op, std::size_t bytes);

}  // namespace ferry::io
