#pragma once
#include <cuda.h>

namespace test {

// Leaves the GPU no room for another kernel. On a real one it gives up after three seconds.
class FullGpu {
 public:
  FullGpu();
  FullGpu(const FullGpu&) = delete;
  FullGpu& operator=(const FullGpu&) = delete;
  ~FullGpu();

  void fill();
  // Returns false if it had given up.
  bool release();

 private:
  CUstream stream_ = nullptr;
  CUfunction spin_ = nullptr;
  volatile unsigned* words_ = nullptr;  // whether it is released, and whether it has given up
};

}  // namespace test
