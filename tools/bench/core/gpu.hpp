#pragma once
#include <memory>

#include "mpi.hpp"
#include "options.hpp"

namespace ferry::bench {

// One GPU, through a driver that is bound at run time. Its primary context stays current until the
// process ends, since an MPI may use it as late as MPI_Finalize. A failure throws.
class Gpu {
 public:
  // Takes GPU `number`, modulo how many there are.
  explicit Gpu(int number);
  ~Gpu();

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
  struct Driver;
  std::unique_ptr<const Driver> driver_;
  int device_ = 0;
};

}  // namespace ferry::bench
