// Which of the application's streams a thread's MPI calls follow.
#pragma once
#include <cstdint>

namespace ferry::gpu {

// A stream's handle, or this.
inline void* const no_stream = reinterpret_cast<void*>(~std::uintptr_t{0});

// Both are safe in any thread. `follow_stream` returns the one before.
void* follow_stream(void* stream);
void* followed_stream();
// Whether it is the legacy default stream, which all threads share.
bool is_default_stream(const void* stream);

}  // namespace ferry::gpu
