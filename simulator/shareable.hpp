// What a descriptor of simulated memory holds.
#pragma once
#include <fcntl.h>
#include <sys/mman.h>

#include "memory.hpp"

namespace ferry::sim {

struct SharedRange {
  SharedFile::Key key;
  std::size_t offset = 0, bytes = 0;
  int physical = 0;
};

inline void export_range(const SharedRange& range, CUmemAllocationHandleType type, void* descriptor) {
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  const int file = memfd_create("ferry-sim-handle", MFD_CLOEXEC);
  require(write(file, &range, sizeof range) == sizeof range, CUDA_ERROR_OPERATING_SYSTEM);
  *static_cast<int*>(descriptor) = file;
}

inline SharedRange import_range(void* descriptor, CUmemAllocationHandleType type) {
  SharedRange range;
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
          pread(narrow<int>(address_of(descriptor)), &range, sizeof range, 0) == sizeof range);
  return range;
}

}  // namespace ferry::sim
