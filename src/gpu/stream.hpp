// Which of the application's streams a thread's MPI calls follow, or are enqueued on. Safe in any thread.
#pragma once
#include <cstdint>

#include "support/small_list.hpp"

namespace ferry::gpu {

// A stream's handle, or this.
inline void* const no_stream = reinterpret_cast<void*>(~std::uintptr_t{0});

// Both return the one before.
void* follow_stream(void* stream);
void* enqueue_on(void* stream);

void* enqueued_stream();
// Those whose work a call must see. The enqueued stream, if there is one, takes the place of all others.
SmallList<void*> followed_streams();
// Whether it is the legacy default stream, which all threads share.
bool is_default_stream(const void* stream);

}  // namespace ferry::gpu
