#pragma once
#include <memory>
#include <vector>

#include "entry.hpp"

// A handle stays valid as an object for ever, so that a stale one can be recognised.
struct CUctx_st {
  int ordinal = 0;
  unsigned long long id = 0;
  bool alive = false;
  int retained = 0;
  CUresult sticky = CUDA_SUCCESS;  // after a kernel's or a copy's fault, every call fails
  CUstream legacy = nullptr;
  std::vector<CUstream> streams;
};

namespace ferry::sim {

// Throws unless the calling thread has a working context.
CUctx_st& current_context();
const std::vector<CUcontext>& all_contexts();

}  // namespace ferry::sim
