// The HIP runtime, bound at run time.
#pragma once
#include <string>

#include "gpu/hip/api.hpp"
#include "support/error.hpp"

namespace ferry::gpu::hip {

// Filled once `is_bound` has returned true. Any of its calls initialises it, which fixes the visible devices.
inline constinit Runtime runtime;

// Binds the library that the program has loaded, whenever that was.
bool is_bound();
bool is_initialized();
// For the tools: loads the system's library if there is none yet, and binds it.
bool load_runtime();

// HIP keeps a thread's last error for the program to read. This takes one of Ferry's out again.
Status forgotten(Status status) noexcept;
// Throws an error that begins with `what`.
void check(Status status, const char* what, Fault fault = Fault::device);

// For a call that gives its result through its first parameter.
template <class Result, class... Parameters, class... Arguments>
Result result_of(const char* what, Status (*call)(Result*, Parameters...), Arguments... arguments) {
  Result result{};
  check(call(&result, arguments...), what);
  return result;
}

// Each is empty if a virtual GPU does not tell.
std::string name_of(int ordinal);
std::string pci_address_of(int ordinal);
// As ROCR_VISIBLE_DEVICES takes it. Not every GPU has one of its own.
std::string uuid_of(int ordinal);

}  // namespace ferry::gpu::hip
