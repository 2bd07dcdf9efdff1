#include "gpu/kernels.hpp"

#include "gpu/context.hpp"
#include "gpu/driver.hpp"
#include "gpu/kernels/portable.hpp"
#include "support/counters.hpp"
#include "support/log.hpp"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    ".globl ferry_fatbin\n"
    ".hidden ferry_fatbin\n"
    "ferry_fatbin:\n"
    ".incbin \"" FERRY_FATBIN
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char ferry_fatbin[];

namespace ferry::gpu {
namespace {

std::size_t blocks_for(const CopyJob& job) {
  return divide_up(job.bytes / job.width, std::size_t{block_threads} * job.units_per_thread);
}

}  // namespace

bool Kernels::available() {
  if (!available_) {
    try {
      load();
      available_ = true;
    } catch (const Error& error) {
      available_ = false;
      say_once("kernels",
               std::string(error.what()) +
                   "; derived datatypes will be slow. Build Ferry with a CUDA toolkit that matches "
                   "this driver and GPU");
    }
  }
  return *available_;
}

void Kernels::load() {
  constexpr std::array<const char*, kernel_count> names{"ferry_copy_one", "ferry_copy_many"};
  const Current current(context_);
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, ferry_fatbin), "loading Ferry's kernels");
  for (std::size_t i = 0; i < names.size(); ++i) {
    check(driver().cuModuleGetFunction(&functions_.at(i), module, names.at(i)), "loading Ferry's kernels");
    // Asking about a kernel ends its lazy loading.
    int registers = 0;
    check(driver().cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, functions_.at(i)),
          "loading Ferry's kernels");
  }
}

void Kernels::copy(std::span<const CopyJob> jobs, CUstream_st* stream) {
  while (jobs.size() > 1) {
    CopyJobs all{};
    const std::size_t count = std::min<std::size_t>(jobs.size(), max_jobs);
    std::size_t blocks = 0;
    for (std::size_t i = 0; i < count; ++i) {
      blocks += blocks_for(jobs[i]);
      all.jobs[i] = jobs[i];
      all.end_block[i] = narrow<std::uint32_t>(blocks);
    }
    launch(copy_many, blocks, &all, stream);
    jobs = jobs.subspan(count);
  }
  if (!jobs.empty()) launch(copy_one, blocks_for(jobs[0]), jobs.data(), stream);
}

void Kernels::launch(Name name, std::size_t blocks, const void* argument, CUstream_st* stream) {
  void* arguments = const_cast<void*>(argument);
  check(driver().cuLaunchKernel(functions_.at(name), narrow<unsigned>(blocks), 1, 1, block_threads, 1, 1, 0,
                                stream, &arguments, nullptr),
        "launching a kernel");
  counters.kernel_launches.add();
}

}  // namespace ferry::gpu
