#pragma once
#include <memory>

#include "mpi.hpp"
#include "options.hpp"

namespace ferry::bench {

// The copies of a region, which one call of a driver's can make.
struct Rows {
  std::byte* to;
  std::size_t to_pitch;
  const std::byte* from;
  std::size_t from_pitch, width, count;
};

// What differs between vendors. All work is on the default stream.
class Driver {
 public:
  virtual ~Driver() = default;
  virtual std::string name() const = 0;
  virtual std::shared_ptr<std::byte> allocate(Memory memory, std::size_t bytes) const = 0;
  virtual void copy(const Rows& rows) const = 0;
  virtual void launch_add(unsigned blocks, unsigned threads, void* job) const = 0;
  virtual void synchronize() const = 0;
};
std::unique_ptr<const Driver> cuda_driver(int number);
std::unique_ptr<const Driver> hip_driver(int number);

// One GPU, through a driver that is bound at run time. Its primary context stays current until the
// process ends, since an MPI may use it as late as MPI_Finalize. A failure throws.
class Gpu {
 public:
  // Takes GPU `number`, modulo how many there are.
  explicit Gpu(int number);

  std::string name() const;
  bool is_simulated() const;

  // Host memory from here is pinned.
  std::shared_ptr<std::byte> allocate(Memory memory, std::size_t bytes) const;

  // Between a region of GPU memory and contiguous host memory. Each is complete after synchronize().
  void download(std::byte* to, const std::byte* base, const Region& region) const;
  void upload(std::byte* base, const Region& region, const std::byte* from) const;
  // Launches a kernel that adds two arrays of floats, on the same stream.
  void add(std::byte* to, const std::byte* left, const std::byte* right, std::size_t bytes) const;
  void synchronize() const;

 private:
  std::unique_ptr<const Driver> driver_;
};

}  // namespace ferry::bench
