// Runs Ferry's kernels, built for the host from their one source, a thread at a time.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <optional>
#include <random>
#include <span>
#include <string_view>

#include "bench/core/add_kernel.hpp"
#include "capture.hpp"
#include "gpu/kernels/entry.hpp"
#include "gpu/kernels/fused.hpp"
#include "gpu/kernels/slots.hpp"
#include "memory.hpp"
#include "stream.hpp"

struct CUfunc_st {
  std::string_view name;
  // Copies the arguments, and returns the work of one run, which says whether it has ended. A graph calls it
  // again for each replay.
  std::function<bool()> (*bind)(void** arguments, unsigned blocks, unsigned threads);
  std::span<const std::size_t> argument_bytes;
};

namespace ferry::sim {
namespace {

struct WeakStore {
  void* to;
  std::size_t bytes;
  gpu::Unit16 value;
};

void make_visible(std::vector<WeakStore>& stores) {
  for (const WeakStore& store : stores) std::memcpy(store.to, &store.value, store.bytes);
  stores.clear();
}

// While it is set, the program's own kernels leave the GPU no room.
bool gpu_is_full = false;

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
  std::vector<WeakStore> weak_stores{};  // of the block
};
Running& running = *new Running;

std::function<bool()> in_every_thread(unsigned blocks, unsigned threads, auto body) {
  return [=] {
    running.last = {blocks - 1, threads - 1};
    for (running.thread.block = 0; running.thread.block < blocks; ++running.thread.block) {
      for (running.thread.index = 0; running.thread.index < threads; ++running.thread.index) body();
    }
    return true;
  };
}

template <class Job, void (*Kernel)(Job, gpu::Signal)>
std::function<bool()> bind(void** arguments, unsigned blocks, unsigned threads) {
  return in_every_thread(blocks, threads,
                         [job = *static_cast<const Job*>(arguments[0]),
                          signal = *static_cast<const gpu::Signal*>(arguments[1])] { Kernel(job, signal); });
}

std::function<bool()> bind_bench_add(void** arguments, unsigned blocks, unsigned threads) {
  return in_every_thread(blocks, threads,
                         [job = *static_cast<const bench::AddJob*>(arguments[0])] { bench::bench_add(job); });
}

// The blocks of a fused launch wait side by side, and end in a random order. A weak store that no fence
// follows is seen only in the next step, after the block's flags.
template <class Jobs>
class FusedLaunch {
 public:
  FusedLaunch(const Jobs& jobs, unsigned blocks) : jobs_(jobs) {
    for (unsigned block = 0; block < blocks; ++block)
      waiting_.push_back(&blocks_.emplace_back(Block{{jobs_, block}}));
  }

  bool step() {
    static std::minstd_rand random;  // NOLINT(cert-msc51-cpp): runs should repeat
    make_visible(unfenced_);
    std::ranges::shuffle(waiting_, random);
    std::erase_if(waiting_, [&](Block* block) { return has_ended(*block); });
    return waiting_.empty() && unfenced_.empty();
  }

 private:
  struct Block {
    gpu::FusedBlock<Jobs> code;
    std::optional<bool> copies{};
    std::array<gpu::LlLine, gpu::block_threads> lines{};
  };

  static bool in_all_threads(Block& block, const auto& work) {
    bool all = true;
    for (running.thread.index = 0; running.thread.index < gpu::block_threads; ++running.thread.index)
      all = work(block.lines[running.thread.index]) && all;
    return all;
  }

  // A step stands for many polls.
  bool has_ended(Block& block) {
    constexpr int polls = 64;
    if (!block.copies) block.copies = block.code.is_admitted();
    if (*block.copies && block.code.waits() &&
        !in_all_threads(block, [&](auto& line) { return block.code.is_ready(line); })) {
      for (int poll = 0; poll < polls && *block.copies; ++poll) block.copies = !block.code.gives_up();
      if (*block.copies) return false;
    }
    if (*block.copies) in_all_threads(block, [&](auto& line) { return block.code.copy(line), true; });
    block.code.end(*block.copies);
    std::ranges::copy(std::exchange(running.weak_stores, {}), std::back_inserter(unfenced_));
    return true;
  }

  Jobs jobs_;
  std::deque<Block> blocks_;
  std::vector<Block*> waiting_;
  std::vector<WeakStore> unfenced_;
};

// The same for slots, where each block works on one segment in each step, unless that must wait.
template <class Jobs>
class SlotLaunch {
 public:
  SlotLaunch(const Jobs& jobs, unsigned blocks) : jobs_(jobs) {
    for (unsigned block = 0; block < blocks; ++block) blocks_.push_back({block});
  }

  bool step() {
    static std::minstd_rand random;  // NOLINT(cert-msc51-cpp): runs should repeat
    make_visible(unfenced_);
    std::ranges::shuffle(blocks_, random);
    for (Block& block : blocks_) advance(block);
    std::erase_if(blocks_, [&](const Block& block) { return block.segment >= jobs_.header.segments; });
    return blocks_.empty() && unfenced_.empty();
  }

 private:
  struct Thread {
    gpu::SlotWait wait{};
    gpu::Readiness readiness = gpu::Readiness::pending;
  };
  struct Block {
    unsigned segment;
    std::array<Thread, gpu::most_readers> threads{};  // the others have no flag
  };

  static void in_threads(unsigned count, const auto& work) {
    for (running.thread.index = 0; running.thread.index < count; ++running.thread.index) work();
  }

  void advance(Block& block) {
    const auto code = [&] { return gpu::SlotSegment<Jobs>(jobs_, block.segment); };
    in_threads(gpu::most_readers, [&] {
      Thread& own = block.threads.at(running.thread.index);
      for (int poll = 0; poll < 64 && own.readiness == gpu::Readiness::pending; ++poll)
        own.readiness = code().poll(own.wait);
    });
    if (std::ranges::count(block.threads, gpu::Readiness::pending, &Thread::readiness) > 0) return;
    const bool works = std::ranges::count(block.threads, gpu::Readiness::stopped, &Thread::readiness) == 0;
    if (works) in_threads(jobs_.header.threads, [&] { code().work(); });
    in_threads(jobs_.header.threads, [&] { code().end(works); });
    std::ranges::copy(std::exchange(running.weak_stores, {}), std::back_inserter(unfenced_));
    block = {block.segment + jobs_.header.blocks};
  }

  Jobs jobs_;
  std::vector<Block> blocks_;
  std::vector<WeakStore> unfenced_;
};

template <template <class> class Launch, class Jobs>
std::function<bool()> bind_steps(void** arguments, unsigned blocks, unsigned) {
  return [launch = std::make_shared<Launch<Jobs>>(*static_cast<const Jobs*>(arguments[0]), blocks)] {
    return launch->step();
  };
}

template <class... Arguments>
constexpr std::array<std::size_t, sizeof...(Arguments)> takes{sizeof(Arguments)...};

template <template <class> class Launch, class Jobs>
constexpr CUfunc_st in_steps(std::string_view name) {
  return {name, bind_steps<Launch, Jobs>, takes<Jobs>};
}

auto functions = std::to_array<CUfunc_st>({
    in_steps<FusedLaunch, gpu::TypedFusedJobs>("ferry_fused_typed"),
    in_steps<FusedLaunch, gpu::FewFusedJobs>("ferry_fused_few"),
    in_steps<FusedLaunch, gpu::ManyFusedJobs>("ferry_fused_many"),
    in_steps<SlotLaunch, gpu::FewSlotJobs>("ferry_slots_few"),
    in_steps<SlotLaunch, gpu::ManySlotJobs>("ferry_slots_many"),
    in_steps<SlotLaunch, gpu::TypedSlotJobs>("ferry_slots_typed"),
    in_steps<SlotLaunch, gpu::SlotReduction>("ferry_slots_reduce"),
    {"bench_add", bind_bench_add, takes<bench::AddJob>},
    {"ferry_spread", bind<gpu::SpreadJob, gpu::ferry_spread>, takes<gpu::SpreadJob, gpu::Signal>},
    {"ferry_reduce_narrow", bind<gpu::ReduceJob, gpu::ferry_reduce_narrow>,
     takes<gpu::ReduceJob, gpu::Signal>},
    {"ferry_reduce_wide", bind<gpu::ReduceJob, gpu::ferry_reduce_wide>, takes<gpu::ReduceJob, gpu::Signal>},
    {"ferry_copy_one", bind<gpu::CopyJob, gpu::ferry_copy_one>, takes<gpu::CopyJob, gpu::Signal>},
    {"ferry_copy_many", bind<gpu::CopyJobs, gpu::ferry_copy_many>, takes<gpu::CopyJobs, gpu::Signal>},
});

// Keeps a copy of a launch's arguments, and binds them afresh for each run.
class KernelLaunch {
 public:
  KernelLaunch(CUcontext context, CUfunction function, void** arguments, unsigned blocks, unsigned threads)
      : context_(context), function_(function), blocks_(blocks), threads_(threads) {
    for (const std::size_t bytes : function->argument_bytes) {
      const auto* first = static_cast<const std::byte*>(*arguments++);
      arguments_.emplace_back(first, first + bytes);
    }
  }

  Step operator()() {
    std::vector<void*> pointers;
    pointers.reserve(arguments_.size());
    for (std::vector<std::byte>& argument : arguments_) pointers.push_back(argument.data());
    return [context = context_, started = false,
            step = function_->bind(pointers.data(), blocks_, threads_)]() mutable {
      running = {context};
      started = started || !gpu_is_full;
      return started && step();
    };
  }

 private:
  CUcontext context_;
  CUfunction function_;
  unsigned blocks_, threads_;
  std::vector<std::vector<std::byte>> arguments_;
};

// Pageable memory, and another context's device memory, are out of a kernel's reach.
[[gnu::noinline]] const Running::Window& open_window(Address address) {
  const Allocation* found = find_allocation(address);
  require(found != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
  const bool everywhere = found->on_host() || found->origin == Origin::managed;
  require(everywhere || (found->owner != nullptr ? found->owner == running.context
                                                 : found->is_open_to(running.context->ordinal)),
          CUDA_ERROR_ILLEGAL_ADDRESS);
  auto& window = running.windows.at(running.next_window++ % running.windows.size());
  return window = {found->start, found->start + found->bytes,
                   translate(found->start, found->bytes, CUDA_ERROR_ILLEGAL_ADDRESS)};
}

}  // namespace

// Loading waits for the whole context, as it may in the driver.
FERRY_SIM_EXPORT CUresult cuModuleUnload(CUmodule module) {
  return entry(__func__, [&] { require(module != nullptr, CUDA_ERROR_INVALID_HANDLE); });
}

FERRY_SIM_EXPORT CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return entry(__func__, [&] {
    constexpr std::uint32_t fatbin_magic = 0xBA55ED50;
    require(image != nullptr && std::memcmp(image, &fatbin_magic, sizeof fatbin_magic) == 0,
            CUDA_ERROR_INVALID_IMAGE);
    check_unsafe_call();
    finish_all(current_context());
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
    enqueue(resolve(stream), {KernelLaunch(context, function, arguments, blocks, threads)});
  });
}

// Not the driver's. While the GPU is full, no kernel starts, and copies go on.
FERRY_SIM_EXPORT void cuSimFillGpu(bool full) {
  const std::lock_guard lock(mutex());
  gpu_is_full = full;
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

inline std::uint64_t load_acquire(std::uint64_t address) { return load_relaxed<std::uint64_t>(address); }

template <class Word>
inline Word load_relaxed(std::uint64_t address) {
  if constexpr (sizeof(Word) == sizeof(LlLine)) {
    return {load_acquire(address), load_acquire(address + sizeof(std::uint64_t))};
  } else {
    return std::atomic_ref(at<Word>(address)).load(std::memory_order_acquire);
  }
}

// It releases only what a fence has made visible.
template <class Word>
inline void store_relaxed(std::uint64_t address, Word value) {
  if constexpr (sizeof(Word) == sizeof(LlLine)) {
    store_relaxed(address + sizeof(std::uint64_t), value.high);
    store_relaxed(address, value.low);
  } else {
    std::atomic_ref(at<Word>(address)).store(value, std::memory_order_release);
  }
}

template <class Unit>
inline void store_weak(std::uint64_t address, Unit value) {
  sim::WeakStore& store =
      sim::running.weak_stores.emplace_back(sim::WeakStore{&at<Unit>(address), sizeof value, {}});
  std::memcpy(&store.value, &value, sizeof value);
}

inline void release_fence() { sim::make_visible(sim::running.weak_stores); }

inline void local_fence() { release_fence(); }

inline std::uint64_t fetch_add(std::uint64_t address, std::uint64_t amount) {
  return std::atomic_ref(at<std::uint64_t>(address)).fetch_add(amount);
}

inline std::uint64_t nanoseconds() {
  return static_cast<std::uint64_t>(
      std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
}

}  // namespace ferry::gpu
