#include "stream.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>

#include "capture.hpp"

namespace ferry::sim {

using Clock = std::chrono::steady_clock;

struct Task {
  Step step;  // may be empty
  std::vector<Point> after;
  Clock::time_point due;
  bool on_host;
};

}  // namespace ferry::sim

struct CUstream_st {
  CUcontext context;
  unsigned long long context_id;
  bool blocking;
  std::deque<ferry::sim::Task> tasks{};
  std::uint64_t finished = 0;
  bool in_host_function = false;
  bool destroyed = false;
};

namespace ferry::sim {
namespace {

constexpr std::chrono::microseconds lateness{40};

std::condition_variable_any& changed() {
  static auto* const signal = new std::condition_variable_any;
  return *signal;
}

void retire(CUstream stream) {
  stream->tasks.pop_front();
  ++stream->finished;
}

// Returns false if it is work that waits.
bool run_first(CUstream stream) {
  Task& task = stream->tasks.front();
  if (task.on_host) {
    stream->in_host_function = true;
    std::thread([stream, step = task.step] {
      step();
      const std::lock_guard lock(mutex());
      stream->in_host_function = false;
      retire(stream);
      changed().notify_all();
    }).detach();
    return true;
  }
  try {
    if (stream->context->sticky == CUDA_SUCCESS && task.step && !task.step()) {
      task.due = Clock::now() + lateness;
      return false;
    }
  } catch (const Failure& failure) {
    stream->context->sticky = failure.result;
  }
  retire(stream);
  return true;
}

bool can_start(CUstream stream) {
  return !stream->tasks.empty() && !stream->in_host_function && reached(stream->tasks.front().after);
}

// Runs what is due, and returns when the next task will be.
Clock::time_point run_due() {
  Clock::time_point next = Clock::time_point::max();
  for (bool ran = true; std::exchange(ran, false);) {
    next = Clock::time_point::max();
    for (CUcontext context : all_contexts()) {
      for (CUstream stream : context->streams) {
        while (can_start(stream) && stream->tasks.front().due <= Clock::now() && run_first(stream))
          ran = true;
        if (can_start(stream)) next = std::min(next, stream->tasks.front().due);
      }
    }
  }
  return next;
}

[[noreturn]] void work_in_background() {
  std::unique_lock lock(mutex());
  for (;;) changed().wait_until(lock, std::min(run_due(), Clock::now() + std::chrono::hours(1)));
}

CUstream resolve_to_query(CUstream stream) {
  CUstream resolved = resolve(stream);
  refuse_if_capturing(resolved);
  check_unsafe_call();
  return resolved;
}

}  // namespace

CUstream new_stream(CUctx_st& context, bool blocking) {
  static auto* const all = new std::deque<CUstream_st>;
  std::erase_if(context.streams, [](CUstream old) { return old->destroyed && old->tasks.empty(); });
  return context.streams.emplace_back(&all->emplace_back(CUstream_st{&context, context.id, blocking}));
}

void destroy_stream(CUstream resolved) {
  abandon_capture(resolved);
  resolved->destroyed = true;
  if (resolved->tasks.empty()) std::erase(resolved->context->streams, resolved);
}

CUstream resolve(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY) return current_context().legacy;
  if (stream != CU_STREAM_PER_THREAD) return valid(stream);
  thread_local CUstream own = nullptr;
  if (own == nullptr || own->context_id != current_context().id) own = new_stream(current_context(), true);
  return own;
}

CUctx_st& context_of(CUstream resolved) { return *resolved->context; }

bool is_blocking(CUstream resolved) { return resolved->blocking; }

Operation in_one_step(std::function<void()> work) {
  return {[work = std::move(work)] {
    return [work] {
      work();
      return true;
    };
  }};
}

void enqueue(CUstream resolved, Operation operation) {
  check_legacy_use(resolved);
  if (is_capturing(resolved)) return record(resolved, std::move(operation));
  submit(resolved, operation, {});
}

Point submit(CUstream resolved, const Operation& operation, std::vector<Point> after) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(work_in_background).detach(); });
  std::ranges::copy(tails_before(resolved), std::back_inserter(after));
  resolved->tasks.push_back({operation.start ? operation.start() : Step(), std::move(after),
                             Clock::now() + lateness, operation.on_host});
  if (resolved->tasks.size() == 1) changed().notify_all();
  return {resolved, resolved->finished + resolved->tasks.size()};
}

bool reached(const std::vector<Point>& points) {
  return std::ranges::all_of(points,
                             [](const Point& point) { return point.stream->finished >= point.count; });
}

std::vector<Point> tails_before(CUstream resolved) {
  CUstream legacy = resolved->context->legacy;
  std::vector<Point> tails;
  for (CUstream other : resolved->context->streams) {
    const bool linked = other == resolved ||
                        (resolved->blocking && other->blocking && (resolved == legacy || other == legacy));
    if (linked && !other->tasks.empty()) tails.push_back({other, other->finished + other->tasks.size()});
  }
  return tails;
}

// Runs only what the points depend on, and leaves other streams late.
void run_up_to(const std::vector<Point>& points) {
  for (const Point& point : points) {
    while (point.stream->finished < point.count) {
      if (point.stream->in_host_function) {
        changed().wait(mutex());
      } else if (can_start(point.stream)) {
        if (!run_first(point.stream)) changed().wait_for(mutex(), lateness);
      } else {
        run_up_to(std::vector(point.stream->tasks.front().after));
      }
    }
  }
  if (!points.empty()) changed().notify_all();
}

void finish(CUstream resolved) {
  run_up_to(tails_before(resolved));
  valid(resolved);
}

void finish_all(CUctx_st& context) {
  for (CUstream stream : std::vector(context.streams)) run_up_to(tails_before(stream));
}

FERRY_SIM_EXPORT CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return entry(__func__, [&] { *least = *greatest = 0; });
}

FERRY_SIM_EXPORT CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return entry(__func__,
               [&] { *stream = new_stream(current_context(), (flags & CU_STREAM_NON_BLOCKING) == 0); });
}

FERRY_SIM_EXPORT CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

FERRY_SIM_EXPORT CUresult cuStreamDestroy(CUstream stream) {
  return entry(__func__, [&] { destroy_stream(valid(stream)); });
}

FERRY_SIM_EXPORT CUresult cuStreamQuery(CUstream stream) {
  return entry(__func__,
               [&] { require(reached(tails_before(resolve_to_query(stream))), CUDA_ERROR_NOT_READY); });
}

FERRY_SIM_EXPORT CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return entry(__func__, [&] { *context = &context_of(resolve(stream)); });
}

FERRY_SIM_EXPORT CUresult cuStreamSynchronize(CUstream stream) {
  return entry(__func__, [&] { finish(resolve_to_query(stream)); });
}

FERRY_SIM_EXPORT CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return entry(__func__, [&] {
    Operation operation = in_one_step([=] { function(argument); });
    operation.on_host = true;
    enqueue(resolve(stream), std::move(operation));
  });
}

}  // namespace ferry::sim
