// Which of the application's streams a thread's MPI calls follow, or are enqueued on. Safe in any thread.
#pragma once
#include <array>
#include <cstdint>

#include "support/small_list.hpp"

namespace ferry::gpu {

// A stream's handle, or this.
inline void* const no_stream = reinterpret_cast<void*>(~std::uintptr_t{0});

// What a thread follows until it names a stream: the current streams if there are any, else FERRY_STREAM's.
inline void* const unnamed_stream = reinterpret_cast<void*>(~std::uintptr_t{1});

// Both return the one before.
void* follow_stream(void* stream);
void* enqueue_on(void* stream);

void* stream_by_setting();
// Whether neither the thread nor FERRY_STREAM has chosen a stream.
bool follows_current_streams();
// One for each GPU package, or `no_stream`. The array lasts until it is replaced, and may be null. It returns
// the one before.
using PackageStreams = std::array<void*, 2>;
const PackageStreams* set_current_streams(const PackageStreams* streams);

void* enqueued_stream();
// Those whose work a call must see. The enqueued stream, if there is one, takes the place of all others.
// The default stream comes last, since using it ruins the capture of a blocking stream.
SmallList<void*> followed_streams();
// For FERRY_WAIT_WARNING.
void note_stream_of_call(const void* stream);
// Whether it is the legacy default stream, which all threads share.
bool is_default_stream(const void* stream);

}  // namespace ferry::gpu
