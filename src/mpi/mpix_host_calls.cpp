// MPICH's other calls that take or give a stream. They stay its own, but never see one of Ferry's handles.
#include <algorithm>
#include <vector>

#include "mpi/mpix_stream.hpp"
#include "p2p/completion.hpp"

#ifndef OPEN_MPI
struct MPIR_Async_thing;

namespace ferry::mpi {
namespace {

using AsyncPoll = int(MPIR_Async_thing*);

template <class... Arguments>
int pass_to_host(const char* name, Arguments... arguments) {
  const auto host = host_stream_call<Arguments...>(name);
  if (host == nullptr) throw Unraised{MPI_ERR_UNSUPPORTED_OPERATION};
  return host(arguments...);
}

int create_multiplex(MPI_Comm comm, int count, const MPIX_Stream* array, MPI_Comm* made) {
  check_argument(count == 0 || (count > 0 && array != nullptr));
  const std::span streams(array, static_cast<std::size_t>(count));
  std::vector<MPIX_Stream> for_host(streams.size());
  std::ranges::transform(streams, for_host.begin(), stream_for_host);
  return make_stream_communicator(comm, streams, made, [&] {
    return pass_to_host("PMPIX_Stream_comm_create_multiplex", comm, count, for_host.data(), made);
  });
}

int get_stream(MPI_Comm comm, int index, MPIX_Stream* stream) {
  check_argument(stream != nullptr);
  const std::optional<MPIX_Stream> own = own_stream_of(comm, index);
  if (!own) return pass_to_host("PMPIX_Comm_get_stream", comm, index, stream);
  *stream = *own;
  return MPI_SUCCESS;
}

// Programs call it in a loop, so the host MPI's is looked up once.
int progress_stream(MPIX_Stream stream) {
  static const auto host = host_stream_call<MPIX_Stream>("PMPIX_Stream_progress");
  const MPIX_Stream for_host = stream_for_host(stream);
  if (for_host != stream && running_engine != nullptr) p2p::poll_without_waiting();
  check_argument(host != nullptr || for_host == MPIX_STREAM_NULL);
  return host != nullptr ? host(for_host) : MPI_SUCCESS;
}

// Ferry's streams have its helper thread.
int switch_progress_thread(const char* name, MPIX_Stream stream) {
  return stream_for_host(stream) != stream ? MPI_SUCCESS : pass_to_host(name, stream);
}

}  // namespace

extern "C" {

FERRY_EXPORT int MPIX_Stream_comm_create_multiplex(MPI_Comm comm, int count, MPIX_Stream* streams,
                                                   MPI_Comm* made) {
  return stream_call(__func__, comm, [&] { return create_multiplex(comm, count, streams, made); });
}

FERRY_EXPORT int MPIX_Comm_get_stream(MPI_Comm comm, int index, MPIX_Stream* stream) {
  return stream_call(__func__, comm, [&] { return get_stream(comm, index, stream); });
}

FERRY_EXPORT int MPIX_Stream_progress(MPIX_Stream stream) {
  return stream_call(__func__, MPI_COMM_NULL, [&] { return progress_stream(stream); });
}

FERRY_EXPORT int MPIX_Start_progress_thread(MPIX_Stream stream) {
  return stream_call(__func__, MPI_COMM_NULL,
                     [&] { return switch_progress_thread("PMPIX_Start_progress_thread", stream); });
}

FERRY_EXPORT int MPIX_Stop_progress_thread(MPIX_Stream stream) {
  return stream_call(__func__, MPI_COMM_NULL,
                     [&] { return switch_progress_thread("PMPIX_Stop_progress_thread", stream); });
}

FERRY_EXPORT int MPIX_Async_start(AsyncPoll* poll, void* state, MPIX_Stream stream) {
  return stream_call(__func__, MPI_COMM_NULL,
                     [&] { return pass_to_host("PMPIX_Async_start", poll, state, stream_for_host(stream)); });
}

FERRY_EXPORT int MPIX_Async_spawn(MPIR_Async_thing* parent, AsyncPoll* poll, void* state,
                                  MPIX_Stream stream) {
  return stream_call(__func__, MPI_COMM_NULL, [&] {
    return pass_to_host("PMPIX_Async_spawn", parent, poll, state, stream_for_host(stream));
  });
}
}

}  // namespace ferry::mpi
#endif
