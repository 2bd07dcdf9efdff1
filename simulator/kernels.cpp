// Runs Ferry's kernels, built for the host from their one source, a thread at a time.
#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "bench/core/add_kernel.hpp"
#include "gpu/kernels/entry.hpp"
#include "memory.hpp"
#include "stream.hpp"

struct CUfunc_st {
  std::string_view name;
  // Copies the arguments, and returns the body of one thread.
  std::function<void()> (*bind)(void** arguments);
};

namespace ferry::sim {
namespace {

// The launch that is running. The simulator's lock makes it the only one.
struct Running {
  CUcontext context = nullptr;
  gpu::Thread last{}, thread{};
  struct Window {
    Address start = 0, end = 0;
    std::byte* bytes = nullptr;
  };
  std::array<Window, 8> windows{};
  std::size_t next_window = 0;
} running;

template <class Job, void (*Kernel)(Job, gpu::Signal)>
std::function<void()> bind(void** arguments) {
  return [job = *static_cast<const Job*>(arguments[0]),
          signal = *static_cast<const gpu::Signal*>(arguments[1])] { Kernel(job, signal); };
}

std::function<void()> bind_bench_add(void** arguments) {
  return [job = *static_cast<const bench::AddJob*>(arguments[0])] { bench::bench_add(job); };
}

std::array<CUfunc_st, 6> functions{{
    {"bench_add", bind_bench_add},
    {"ferry_spread", bind<gpu::SpreadJob, gpu::ferry_spread>},
    {"ferry_reduce_narrow", bind<gpu::ReduceJob, gpu::ferry_reduce_narrow>},
    {"ferry_reduce_wide", bind<gpu::ReduceJob, gpu::ferry_reduce_wide>},
    {"ferry_copy_one", bind<gpu::CopyJob, gpu::ferry_copy_one>},
    {"ferry_copy_many", bind<gpu::CopyJobs, gpu::ferry_copy_many>},
}};

// Pageable memory, and another context's device memory, are out of a kernel's reach.
[[gnu::noinline]] const Running::Window& open_window(Address address) {
  const Allocation* found = find_allocation(address);
  require(found != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
  const bool everywhere = found->on_host() || found->origin == Origin::managed;
  require(everywhere || (found->owner != nullptr ? found->owner == running.context
                                                 : found->ordinal == running.context->ordinal),
          CUDA_ERROR_ILLEGAL_ADDRESS);
  auto& window = running.windows.at(running.next_window++ % running.windows.size());
  return window = {found->start, found->start + found->bytes,
                   translate(found->start, found->bytes, CUDA_ERROR_ILLEGAL_ADDRESS)};
}

}  // namespace

FERRY_SIM_EXPORT CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return entry(__func__, [&] {
    constexpr std::uint32_t fatbin_magic = 0xBA55ED50;
    require(image != nullptr && std::memcmp(image, &fatbin_magic, sizeof fatbin_magic) == 0,
            CUDA_ERROR_INVALID_IMAGE);
    *module = reinterpret_cast<CUmodule>(&current_context());
  });
}

FERRY_SIM_EXPORT CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return entry(__func__, [&] {
    *function = std::ranges::find(functions, std::string_view(name), &CUfunc_st::name);
    require(*function != functions.end(), CUDA_ERROR_NOT_FOUND);
  });
}

FERRY_SIM_EXPORT CUresult cuFuncGetAttribute(int* value, CUfunction_attribute name, CUfunction) {
  return entry(__func__, [&] {
    require(name == CU_FUNC_ATTRIBUTE_NUM_REGS);
    *value = 0;
  });
}

FERRY_SIM_EXPORT CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y,
                                         unsigned blocks_z, unsigned threads, unsigned threads_y,
                                         unsigned threads_z, unsigned, CUstream stream, void** arguments,
                                         void**) {
  return entry(__func__, [&] {
    require(blocks > 0 && threads > 0 && blocks_y * blocks_z * threads_y * threads_z == 1);
    CUcontext context = &context_of(resolve(stream));
    require(context == &current_context(), CUDA_ERROR_INVALID_HANDLE);
    enqueue(resolve(stream), [=, body = function->bind(arguments)] {
      running = {context, {blocks - 1, threads - 1}};
      for (running.thread.block = 0; running.thread.block < blocks; ++running.thread.block) {
        for (running.thread.index = 0; running.thread.index < threads; ++running.thread.index) body();
      }
    });
  });
}

}  // namespace ferry::sim

namespace ferry::gpu {

Thread this_thread() { return sim::running.thread; }

bool is_last_thread() {
  return this_thread().block == sim::running.last.block && this_thread().index == sim::running.last.index;
}

// Kernels spend most of their time here. Inlined, it knows `bytes` and need not divide.
[[gnu::always_inline]] inline void* reach(std::uint64_t address, std::size_t bytes) {
  sim::require(address % bytes == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
  const auto* window = sim::running.windows.data();
  const auto* const end = window + sim::running.windows.size();
  while (window != end && (address < window->start || address >= window->end)) ++window;
  if (window == end) window = &sim::open_window(address);
  sim::require(address + bytes <= window->end, CUDA_ERROR_ILLEGAL_ADDRESS);
  return window->bytes + (address - window->start);
}

}  // namespace ferry::gpu
