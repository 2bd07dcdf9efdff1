#include "harness/array.hpp"

#include <cuda.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "harness/simulator.hpp"

namespace test {
namespace {

constexpr std::size_t vmm_part = 2 * MiB;

std::size_t vmm_bytes(std::size_t bytes) { return (bytes + vmm_part - 1) / vmm_part * vmm_part; }

CUmemLocation own_gpu() {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, 0};
  must(cudaFree(nullptr));
  must(cudaGetDevice(&location.id));
  return location;
}

// One reservation, backed by as many separate allocations as it has parts.
void* map_vmm(std::size_t bytes, bool shareable) {
  CUdeviceptr start = 0;
  must(cudaFree(nullptr));
  must(cuMemAddressReserve(&start, bytes, 0, 0, 0));
  for (std::size_t at = 0; at < bytes; at += vmm_part)
    map_vmm_part(reinterpret_cast<void*>(start + at), shareable);
  return reinterpret_cast<void*>(start);
}

void* take_from_shareable_pool(std::size_t bytes) {
  static auto* const pool = [] {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location = own_gpu();
    CUmemoryPool made = nullptr;
    must(cuMemPoolCreate(&made, &properties));
    return made;
  }();
  CUdeviceptr start = 0;
  must(cuMemAllocFromPoolAsync(&start, bytes, pool, nullptr));
  must(cudaStreamSynchronize(nullptr));
  return reinterpret_cast<void*>(start);
}

std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }

void* map_guarded(std::size_t bytes) {
  void* const start = mmap(nullptr, bytes + page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  must(mprotect(start, bytes, PROT_READ | PROT_WRITE));
  return start;
}

// What an allocation holds in front of an array that ends with it.
std::size_t lead_to_end(Memory memory, std::size_t bytes) {
  switch (memory) {
    case Memory::device: return MiB;  // too large to share a page; see exact_sizes
    case Memory::pool: return 256;
    case Memory::vmm: return vmm_part - bytes % vmm_part;
    default: return page_bytes() - bytes % page_bytes();
  }
}

void copy_aside(void* to, const void* from, std::size_t bytes) {
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  must(cudaStreamSynchronize(stream));
  must(cudaStreamDestroy(stream));
}

}  // namespace

void map_vmm_part(void* start, bool shareable) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes =
      shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
  properties.location = own_gpu();
  CUmemGenericAllocationHandle part = 0;
  must(cuMemCreate(&part, vmm_part, &properties, 0));
  must(cuMemMap(reinterpret_cast<CUdeviceptr>(start), vmm_part, 0, part, 0));
  must(cuMemRelease(part));
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  must(cuMemSetAccess(reinterpret_cast<CUdeviceptr>(start), vmm_part, &access, 1));
}

std::ostream& operator<<(std::ostream& out, Memory memory) {
  constexpr std::array names{"host", "pinned",  "device",         "pool",
                             "vmm",  "managed", "shareable pool", "shareable vmm"};
  return out << names.at(static_cast<std::size_t>(memory));
}

void must(int cuda_result) {
  if (cuda_result == 0) return;
  std::cerr << "CUDA error " << cuda_result << " in a test's own call\n";
  std::abort();
}

Bytes pattern(std::size_t bytes, unsigned seed) {
  Bytes values(bytes);
  std::uint64_t state = (seed + 1ULL) * 0x9E3779B97F4A7C15;
  for (std::size_t at = 0; at < bytes; at += sizeof state) {
    state = (state ^ state >> 29U) * 0xBF58476D1CE4E5B9 + 1;
    std::memcpy(&values[at], &state, std::min(sizeof state, bytes - at));
  }
  return values;
}

Array::Array(Memory memory, const Bytes& contents, std::size_t offset)
    : memory_(memory), offset_(offset), bytes_(contents.size()) {
  constexpr std::size_t padded = MiB - 256;  // leaves a gap before the next allocation
  const std::size_t total = offset + bytes_;
  if (memory == Memory::device && !exact_sizes && total <= padded)
    offset_ += total % 8 == 0 ? padded - total : (padded - total) / 16 * 16;
  allocate(memory == Memory::device && !exact_sizes ? padded : 1);
  write(contents);
}

Array::Array(Memory memory, const Bytes& contents, AtEnd)
    : memory_(memory),
      offset_(lead_to_end(memory, contents.size())),
      bytes_(contents.size()),
      guarded_(memory == Memory::host) {
  allocate(1);
  write(contents);
}

void Array::allocate(std::size_t least_bytes) {
  const OwnDriverCalls own;
  const std::size_t total = std::max(offset_ + bytes_, least_bytes);
  void* start = nullptr;
  switch (memory_) {
    case Memory::host: start = guarded_ ? map_guarded(total) : std::malloc(total); break;
    case Memory::pinned: must(cudaMallocHost(&start, total)); break;
    case Memory::device: must(cudaMalloc(&start, total)); break;
    case Memory::pool:
      must(cudaMallocAsync(&start, total, nullptr));
      must(cudaStreamSynchronize(nullptr));
      break;
    case Memory::shareable_pool: start = take_from_shareable_pool(total); break;
    case Memory::vmm:
    case Memory::shareable_vmm: start = map_vmm(vmm_bytes(total), memory_ == Memory::shareable_vmm); break;
    case Memory::managed: must(cudaMallocManaged(&start, total)); break;
  }
  start_ = static_cast<std::uint8_t*>(start);
}

Array::~Array() {
  const OwnDriverCalls own;
  const std::size_t mapped = vmm_bytes(std::max<std::size_t>(offset_ + bytes_, 1));
  switch (memory_) {
    case Memory::host:
      guarded_ ? must(munmap(start_, offset_ + bytes_ + page_bytes())) : std::free(start_);
      break;
    case Memory::pinned: must(cudaFreeHost(start_)); break;
    case Memory::pool:
    case Memory::shareable_pool: must(cudaFreeAsync(start_, nullptr)); break;
    case Memory::vmm:
    case Memory::shareable_vmm:
      must(cuMemUnmap(reinterpret_cast<CUdeviceptr>(start_), mapped));
      must(cuMemAddressFree(reinterpret_cast<CUdeviceptr>(start_), mapped));
      break;
    default: must(cudaFree(start_));
  }
}

void Array::write(const Bytes& contents) const {
  if (contents.empty()) return;
  if (on_gpu(memory_)) return copy_aside(data(), contents.data(), contents.size());
  std::memcpy(data(), contents.data(), contents.size());
}

Bytes Array::read() const {
  if (!on_gpu(memory_)) return {data(), data() + bytes_};
  Bytes contents(bytes_);
  if (bytes_ > 0) copy_aside(contents.data(), data(), bytes_);
  return contents;
}

void hold_stream(cudaStream_t stream) {
  const auto nap = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(10)); };
  must(cudaLaunchHostFunc(stream, nap, nullptr));
}

Blockage::Blockage(cudaStream_t stream) : stream_(stream) {
  const auto wait = [](void* open) {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(15);
    while (!*static_cast<std::atomic<bool>*>(open)) {
      ASSERT_LT(std::chrono::steady_clock::now(), limit) << "a call waited for the blocked stream";
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  };
  must(cudaLaunchHostFunc(stream, wait, &open_));
}

Blockage::~Blockage() {
  open();
  must(cudaStreamSynchronize(stream_));
}

bool host_can_read(const void* byte) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  const bool can = write(ends[1], byte, 1) == 1;
  for (const int end : ends) close(end);
  return can;
}

}  // namespace test
