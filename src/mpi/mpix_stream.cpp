#include "mpi/mpix_stream.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "compat/lazy_handle.hpp"
#include "mpi/communicators.hpp"

namespace ferry::mpi {
namespace {

// Ferry's handles follow MPIX_STREAM_NULL. The top two bits of each are zero, which to MPICH means invalid.
constexpr MPIX_Stream first_own_stream = MPIX_STREAM_NULL + 1, last_own_stream = 0x3fffffff;

struct OwnStream {
  MPIX_Stream handle;
  std::optional<void*> gpu_stream;
  bool freed = false;
};

// A handle is reused once the program has freed it and no communicator holds it.
class StreamTable {
 public:
  MPIX_Stream add(std::optional<void*> gpu_stream) {
    const std::lock_guard lock(mutex_);
    auto slot = std::ranges::find_if(slots_, [](const auto& each) { return each->freed && !is_held(each); });
    if (slot == slots_.end()) slot = slots_.insert(slot, std::make_shared<OwnStream>());
    **slot = {first_own_stream + narrow<int>(slot - slots_.begin()), gpu_stream};
    return (*slot)->handle;
  }

  std::shared_ptr<const OwnStream> hold(MPIX_Stream handle) {
    const std::lock_guard lock(mutex_);
    return slot_of(handle);
  }

  void free(MPIX_Stream handle) {
    const std::lock_guard lock(mutex_);
    const auto& slot = slot_of(handle);
    check_argument(!slot->freed);
    if (!slot->gpu_stream && is_held(slot))
      throw Error(Fault::resource, "a communicator still has the stream, which is not a GPU stream");
    slot->freed = true;
  }

 private:
  static bool is_held(const std::shared_ptr<OwnStream>& slot) { return slot.use_count() > 1; }

  const std::shared_ptr<OwnStream>& slot_of(MPIX_Stream handle) const {
    const auto index = static_cast<std::size_t>(handle - first_own_stream);
    check_argument(index < slots_.size() && (!slots_[index]->freed || is_held(slots_[index])));
    return slots_[index];
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<OwnStream>> slots_;
};

auto* const stream_table = new StreamTable;

// A communicator's attribute. An entry is null for a stream that is not Ferry's.
using HeldStreams = std::vector<std::shared_ptr<const OwnStream>>;

int copy_held_streams(MPI_Comm, int, void*, void* held, void* copy, int* copied) {
  try {
    *static_cast<void**>(copy) = new HeldStreams(*static_cast<const HeldStreams*>(held));
    *copied = 1;
    return MPI_SUCCESS;
  } catch (const std::bad_alloc&) {
    return MPI_ERR_NO_MEM;
  }
}

int delete_held_streams(MPI_Comm, int, void* held, void*) {
  delete static_cast<HeldStreams*>(held);
  return MPI_SUCCESS;
}

int held_streams_key() {
  static constinit LazyHandle<int> key;
  return key.get(
      [](int* made) {
        return PMPI_Comm_create_keyval(copy_held_streams, delete_held_streams, made, nullptr);
      },
      [](int* made) { return PMPI_Comm_free_keyval(made); });
}

const HeldStreams* streams_held_by(MPI_Comm comm) {
  void* held = nullptr;
  int found = 0;
  pass_on(PMPI_Comm_get_attr(comm, held_streams_key(), static_cast<void*>(&held), &found));
  return found != 0 ? static_cast<const HeldStreams*>(held) : nullptr;
}

}  // namespace

bool is_own_stream(MPIX_Stream handle) { return handle >= first_own_stream && handle <= last_own_stream; }

MPIX_Stream make_own_stream(std::optional<void*> gpu_stream) { return stream_table->add(gpu_stream); }

void free_own_stream(MPIX_Stream handle) { stream_table->free(handle); }

MPIX_Stream stream_for_host(MPIX_Stream handle) {
  return is_own_stream(handle) && stream_table->hold(handle) ? MPIX_STREAM_NULL : handle;
}

int make_stream_communicator(MPI_Comm parent, std::span<const MPIX_Stream> streams, const MPI_Comm* made,
                             const std::function<int()>& host_call) {
  check_argument(made != nullptr);
  auto held = std::make_unique<HeldStreams>();
  for (const MPIX_Stream handle : streams)
    held->push_back(is_own_stream(handle) ? stream_table->hold(handle) : nullptr);
  pass_on(running_engine != nullptr ? make_communicator(parent, made, host_call) : host_call());
  pass_on(PMPI_Comm_set_attr(*made, held_streams_key(), held.get()));
  std::ignore = held.release();
  return MPI_SUCCESS;
}

std::optional<MPIX_Stream> own_stream_of(MPI_Comm comm, int index) {
  const HeldStreams* const held = streams_held_by(comm);
  if (held == nullptr || index < 0 || index >= std::ssize(*held)) return std::nullopt;
  const auto& stream = (*held)[static_cast<std::size_t>(index)];
  return stream ? std::optional(stream->handle) : std::nullopt;
}

std::optional<void*> gpu_stream_of(MPI_Comm comm) {
  const HeldStreams* const held = streams_held_by(comm);
  return held != nullptr && held->size() == 1 && held->front() ? held->front()->gpu_stream : std::nullopt;
}

}  // namespace ferry::mpi
