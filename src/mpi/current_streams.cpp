#include "mpi/current_streams.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "datatype/data.hpp"
#include "gpu/platform.hpp"
#include "mpi/declarations.hpp"
#include "rma/window.hpp"

namespace ferry::mpi {
namespace {

// Null in a thread that Python does not know. It needs no GIL.
using PythonThreadState = void* (*)();
constinit std::atomic<PythonThreadState> python_thread_state{nullptr};
constinit std::atomic<int> threads_in_finder{0};

// Another thread has no current stream, and the holder of the GIL may be waiting for it.
bool run_finder_in_python_thread(gpu::PackageStreams& streams) {
  ++threads_in_finder;
  const StreamFinder finder = stream_finder;
  const bool runs = finder != nullptr && python_thread_state.load()() != nullptr;
  if (runs) finder(streams.data());
  --threads_in_finder;
  return runs;
}

// An interpreter that is exiting ends any thread that waits for the GIL, by unwinding it through Ferry. The
// limit is for a forked child, which has the count without the threads.
void await_threads_in_finder() {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (threads_in_finder > 0 && std::chrono::steady_clock::now() < limit) std::this_thread::yield();
}

// The call may ignore the pointer, so what the driver says about it is not kept for its page.
bool may_be_on_gpu(TypedPointer buffer) try {
  if (buffer.pointer == MPI_IN_PLACE || buffer.type == MPI_DATATYPE_NULL) return false;
  if (buffer.pointer == MPI_BOTTOM)  // only a derived type can lead from there to any memory
    return buffer.type != MPI_BYTE && !datatype::is_known_predefined(buffer.type);
  const Address address = address_of(buffer.pointer);
  if (gpu::was_on_gpu(address)) return true;
  gpu::HostPage page = gpu::recent_page(address);
  LazyTicks now;
  return !page.still_holds(address, now) && gpu::kind_of(address) == gpu::Kind::device;
} catch (const Error&) {
  return true;  // the call meets that failure again where it can tell its peers
}

bool may_expose_gpu_memory(MPI_Win handle) {
  if (!rma::any_windows()) return false;
  const Lock lock;
  const rma::Window* const window = rma::find_window(handle);
  return window != nullptr && (window->service || window->mirror);
}

bool may_start_on_gpu(MPI_Request handle) {
  const Request* const request = engine().requests.find(handle);
  return request != nullptr && !request->start_on_host;
}

}  // namespace

// A call from a callback of the host MPI's may be under the lock. It keeps the streams of the call outside
// it.
bool CurrentStreams::may_ask() {
  return gpu::driver_in_use() && gpu::follows_current_streams() && !Lock::held();
}

void CurrentStreams::consider_buffer(TypedPointer buffer) {
  if (!found_ && may_be_on_gpu(buffer)) find();
}

void CurrentStreams::consider_window(MPI_Win handle) {
  if (may_expose_gpu_memory(handle)) find();
}

void CurrentStreams::consider_requests(p2p::Handles handles) {
  if (std::ranges::any_of(handles, may_start_on_gpu)) find();
}

void CurrentStreams::find() {
  streams_.fill(gpu::unnamed_stream);
  if (!run_finder_in_python_thread(streams_)) return;
  if (std::ranges::count(streams_, gpu::unnamed_stream) > 0)
    throw Error(Fault::device, "Python raised an exception when asked for the current streams");
  outer_ = gpu::set_current_streams(&streams_);
  found_ = true;
}

}  // namespace ferry::mpi

// For the Python package alone, which calls it without the GIL. Null ends the asking.
extern "C" FERRY_EXPORT void ferry_private_set_stream_finder(ferry::mpi::StreamFinder finder,
                                                             ferry::mpi::PythonThreadState thread_state) {
  if (finder != nullptr) ferry::mpi::python_thread_state = thread_state;
  ferry::mpi::stream_finder = finder;
  if (finder == nullptr) ferry::mpi::await_threads_in_finder();
}
