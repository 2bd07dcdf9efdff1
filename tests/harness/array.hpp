#pragma once
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <ostream>
#include <vector>

namespace test {

constexpr std::size_t KiB = 1024, MiB = KiB * KiB;
using Bytes = std::vector<std::uint8_t>;

// The last two are made so that they can be exported.
enum class Memory { host, pinned, device, pool, vmm, managed, shareable_pool, shareable_vmm };
constexpr std::array all_memory{Memory::host, Memory::pinned, Memory::device,
                                Memory::pool, Memory::vmm,    Memory::managed};
constexpr bool on_gpu(Memory memory) { return memory != Memory::host && memory != Memory::pinned; }
std::ostream& operator<<(std::ostream& out, Memory memory);

// Ends the job on a CUDA error, which no test expects.
void must(int cuda_result);

// Bytes that differ for each seed and at each position.
Bytes pattern(std::size_t bytes, unsigned seed);

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  Bytes bytes(values.size() * sizeof(T));
  if (!bytes.empty()) std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

template <class T>
std::vector<T> values_of(const Bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

// A small cudaMalloc buffer in the place of a freed one of another size cannot be mapped for a while, which
// would make routes depend on earlier tests. So without --exact-sizes, all are padded in front to one size.
inline bool exact_sizes = false;

// Asks for an array whose last byte is the last of its allocation, so that on the simulator an access past it
// fails. In device and pool memory its start is aligned. In the other kinds its end is that of a page.
struct AtEnd {};
inline constexpr AtEnd at_end;

// An array in any kind of memory, `offset` bytes past an aligned address.
class Array {
 public:
  Array(Memory memory, const Bytes& contents, std::size_t offset = 0);
  Array(Memory memory, const Bytes& contents, AtEnd);
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array();

  std::uint8_t* data() const { return start_ + offset_; }
  int size() const { return static_cast<int>(bytes_); }
  void write(const Bytes& contents) const;
  // Reads on a stream that waits for no other, so data that is still on its way is missed.
  Bytes read() const;

 private:
  void allocate(std::size_t least_bytes);

  Memory memory_;
  std::size_t offset_;
  std::size_t bytes_;
  bool guarded_ = false;  // host memory, with a forbidden page behind it
  std::uint8_t* start_ = nullptr;
};

// Maps a new part of 2 MiB at that place in a reservation.
void map_vmm_part(void* start, bool shareable);

// Keeps a stream busy for 10 ms.
void hold_stream(cudaStream_t stream);

// Keeps a stream busy until it is opened or destroyed.
class Blockage {
 public:
  explicit Blockage(cudaStream_t stream);
  Blockage(const Blockage&) = delete;
  Blockage& operator=(const Blockage&) = delete;
  ~Blockage();
  void open() { open_ = true; }

 private:
  cudaStream_t stream_;
  std::atomic<bool> open_{false};
};

// It asks the kernel, which gives an error where a read would fault.
bool host_can_read(const void* byte);

}  // namespace test
