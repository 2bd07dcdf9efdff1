#include "gpu/nccl.hpp"

#include <dlfcn.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "gpu/context.hpp"
#include "gpu/user_stream.hpp"
#include "support/process.hpp"
#include "support/vendor.hpp"

namespace ferry::gpu {
namespace {

// The part of NCCL 2's ABI that Ferry uses, so that building needs no NCCL.
struct NcclLibrary {
  static constexpr int invalid_usage = 5;
  struct Comm;
  struct Simulation {
    std::size_t size = sizeof(Simulation);
    unsigned magic = 0x74685283, version = 22200;
    float microseconds = 0;
  };
  const char* (*error_string)(int);
  int (*unique_id)(Nccl::Id*);
  int (*init_rank)(Comm**, int ranks, Nccl::Id, int rank);
  int (*async_error)(Comm*, int*);
  int (*abort)(Comm*);
  int (*broadcast)(const void*, void*, std::size_t, int type, int root, Comm*, StreamHandle*);
  int (*allgather)(const void*, void*, std::size_t, int type, Comm*, StreamHandle*);
  int (*reduce)(const void*, void*, std::size_t, int type, int op, int root, Comm*, StreamHandle*);
  int (*allreduce)(const void*, void*, std::size_t, int type, int op, Comm*, StreamHandle*);
  int (*reduce_scatter)(const void*, void*, std::size_t, int type, int op, Comm*, StreamHandle*);
  int (*group_start)();
  // It connects as the group would, and launches nothing. Null before 2.22, which connect as they start.
  int (*simulate_group_end)(Simulation*);
};

std::optional<NcclLibrary> load_nccl() {
  void* const handle = dlopen(vendor().collectives_library, RTLD_NOW | RTLD_LOCAL);
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    return function != nullptr;
  };
  NcclLibrary calls{};
  const bool whole = handle != nullptr && find(calls.error_string, "ncclGetErrorString") &&
                     find(calls.unique_id, "ncclGetUniqueId") && find(calls.init_rank, "ncclCommInitRank") &&
                     find(calls.async_error, "ncclCommGetAsyncError") && find(calls.abort, "ncclCommAbort") &&
                     find(calls.broadcast, "ncclBroadcast") && find(calls.allgather, "ncclAllGather") &&
                     find(calls.reduce, "ncclReduce") && find(calls.allreduce, "ncclAllReduce") &&
                     find(calls.reduce_scatter, "ncclReduceScatter");
  if (whole && find(calls.group_start, "ncclGroupStart"))
    find(calls.simulate_group_end, "ncclGroupSimulateEnd");
  return whole ? std::optional(calls) : std::nullopt;
}

const std::optional<NcclLibrary>& nccl() {
  static const auto library = load_nccl();
  return library;
}

void check_nccl(int result) {
  if (result != 0) throw Error(Fault::device, std::string("NCCL: ") + nccl()->error_string(result));
}

// NCCL rounds a 16-bit float at every hop, so those are not among its types here.
std::optional<int> nccl_type(const Arithmetic& arithmetic) {
  const int if_unsigned = arithmetic.is_signed ? 0 : 1;
  switch (arithmetic.number) {
    case Number::int8: return 0 + if_unsigned;
    case Number::int32: return 2 + if_unsigned;
    case Number::int64: return 4 + if_unsigned;
    case Number::float32: return 7;
    case Number::float64: return 8;
    default: return std::nullopt;
  }
}

std::optional<int> nccl_operator(const Arithmetic& arithmetic) {
  switch (arithmetic.op) {
    case Operator::sum: return 0;
    case Operator::product: return 1;
    case Operator::max: return 2;
    case Operator::min: return 3;
    default: return std::nullopt;
  }
}

int enqueue_on_nccl(const Nccl::Call& call, NcclLibrary::Comm* comm, StreamHandle* stream) {
  const void* const send = pointer_to(call.send);
  void* const receive = pointer_to(call.receive);
  const int type = nccl_type(call.arithmetic).value();
  const int op = nccl_operator(call.arithmetic).value();
  switch (call.verb) {
    case Nccl::Verb::broadcast:
      return nccl()->broadcast(send, receive, call.count, type, call.root, comm, stream);
    case Nccl::Verb::allgather: return nccl()->allgather(send, receive, call.count, type, comm, stream);
    case Nccl::Verb::reduce:
      return nccl()->reduce(send, receive, call.count, type, op, call.root, comm, stream);
    case Nccl::Verb::allreduce: return nccl()->allreduce(send, receive, call.count, type, op, comm, stream);
    default: return nccl()->reduce_scatter(send, receive, call.count, type, op, comm, stream);
  }
}

int simulate_on_nccl(const Nccl::Call& call, NcclLibrary::Comm* comm, StreamHandle* stream) {
  if (nccl()->simulate_group_end == nullptr) return 0;
  check_nccl(nccl()->group_start());
  const int queued = enqueue_on_nccl(call, comm, stream);
  NcclLibrary::Simulation simulation;
  const int ended = nccl()->simulate_group_end(&simulation);
  return queued != 0 ? queued : ended;
}

// Between them, these use each algorithm that NCCL would pick. A switch can add floats, but cannot multiply.
std::vector<Nccl::Call> nccl_calls_of_every_kind(Address buffer) {
  using enum Nccl::Verb;
  constexpr std::size_t largest_count = std::size_t{1} << 32U;
  std::vector<Nccl::Call> calls;
  for (std::size_t count = 1; count <= largest_count; count *= 2) {
    for (const Nccl::Verb verb : {broadcast, allgather}) calls.push_back({verb, buffer, buffer, count});
    for (const Nccl::Verb verb : {reduce, allreduce, reduce_scatter}) {
      for (const Operator op : {Operator::sum, Operator::product})
        calls.push_back({verb, buffer, buffer, count, {Number::float32, op, true}});
    }
  }
  return calls;
}

}  // namespace

// While `busy`, all but the first four belong to the thread.
struct Nccl::State {
  std::mutex mutex;
  std::condition_variable wakeup;
  std::atomic<bool> busy{false};
  std::atomic<bool> stopping{false};  // set under `mutex`
  std::function<void(State&)> request;
  std::exception_ptr failure;
  Id id{};
  NcclLibrary::Comm* comm = nullptr;
  StreamHandle* stream = nullptr;
  EventHandle* last_enqueued = nullptr;  // NCCL runs a communicator's calls in order, whatever their streams
  bool is_in_graph = false;
  Address scratch = 0;  // two halves, each with room for an element of every rank's
  std::size_t half_bytes = 0;

  // A later failure to connect would make NCCL abandon the kernels that streams and graphs hold by then.
  void connect_every_algorithm() const {
    for (const Call& call : nccl_calls_of_every_kind(scratch)) {
      if (stopping) return;
      const int result = simulate_on_nccl(call, comm, stream);
      if (result != NcclLibrary::invalid_usage) check_nccl(result);  // NCCL_ALGO may rule some calls out
    }
  }

  // A network that connects may still carry no data.
  void start_trial(const Call& like) const {
    const Call trial{like.verb, scratch, scratch + half_bytes, 1, like.arithmetic, like.root};
    check_nccl(enqueue_on_nccl(trial, comm, stream));
  }

  void finish_enqueued(const Context& context) const try {
    const Current current(context);
    const auto deadline = std::chrono::steady_clock::now() + tuning::nccl_start_patience;
    while (last_enqueued != nullptr && !device().happened(last_enqueued) &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(tuning::longest_nap);
  } catch (const Error&) {
    return;  // the GPU has failed, and runs nothing
  }

  bool wait_for_request() {
    std::unique_lock lock(mutex);
    wakeup.wait(lock, [&] { return busy || stopping; });
    return !stopping;
  }

  void serve(const Context& context) {
    while (wait_for_request()) {
      try {
        const Current current(context);
        request(*this);
      } catch (...) {
        failure = std::current_exception();
      }
      busy = false;
    }
    if (!context.alive() || is_in_graph) return;
    finish_enqueued(context);
    if (comm != nullptr) nccl()->abort(comm);
    if (stream != nullptr) device().destroy_stream(stream);
    if (scratch != 0) release(context, &BlockingCalls::free, scratch);
  }
};

bool Nccl::installed() { return nccl().has_value(); }

bool Nccl::computes(const Arithmetic& arithmetic) {
  return nccl_type(arithmetic) && nccl_operator(arithmetic);
}

Nccl::Nccl(Context& context) : context_(context), state_(std::make_shared<State>()) {
  const SignalsBlocked blocked;
  thread_ = std::thread([state = state_, &context] { state->serve(context); });
}

Nccl::~Nccl() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->wakeup.notify_one();
  if (state_->busy) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

Nccl::Id& Nccl::id() { return state_->id; }

void Nccl::ask(std::function<void(State&)> request) {
  {
    const std::lock_guard lock(state_->mutex);
    state_->request = std::move(request);
    state_->busy = true;
  }
  state_->wakeup.notify_one();
}

void Nccl::make_id() {
  ask([](State& state) { check_nccl(nccl()->unique_id(&state.id)); });
}

void Nccl::join(int ranks, int rank) {
  ask([ranks, rank, &context = context_](State& state) {
    NcclLibrary::Comm* comm = nullptr;
    check_nccl(nccl()->init_rank(&comm, ranks, state.id, rank));
    state.comm = comm;
    state.stream = BlockingScope(context)->create_stream(false);
    state.half_bytes = narrow<std::size_t>(ranks) * sizeof(double);
    state.scratch = BlockingScope(context)->allocate(2 * state.half_bytes, "memory for a trial of NCCL");
  });
}

Nccl::Signature Nccl::signature_of(const Call& call) {
  return {call.verb, call.count, call.arithmetic.number, call.arithmetic.op};
}

bool Nccl::is_connected_for(const Call& call, bool on_streams) const {
  return is_connected_for_streams_ || (!on_streams && connected_.contains(signature_of(call)));
}

void Nccl::connect(const Call& call, bool on_streams) {
  constexpr std::size_t most_remembered = 1024;
  ask([call, on_streams, is_first = connected_.empty()](State& state) {
    if (on_streams) state.connect_every_algorithm();
    if (!state.stopping) check_nccl(simulate_on_nccl(call, state.comm, state.stream));
    if (is_first && !state.stopping) state.start_trial(call);
  });
  if (connected_.size() == most_remembered) connected_.clear();
  connected_.insert(signature_of(call));
  is_connected_for_streams_ = is_connected_for_streams_ || on_streams;
}

void Nccl::start(const Call& call, const UserStream* stream) {
  if (stream == nullptr)
    return ask([call](State& state) { check_nccl(enqueue_on_nccl(call, state.comm, state.stream)); });
  ask([call, on = *stream](State& state) {
    state.is_in_graph = state.is_in_graph || on.is_capturing();
    check_nccl(enqueue_on_nccl(call, state.comm, on.handle()));
    if (on.is_capturing()) return;
    if (state.last_enqueued == nullptr) state.last_enqueued = device().create_event();
    device().record(state.last_enqueued, on.handle());
  });
}

bool Nccl::done() {
  if (state_->busy) return false;
  if (state_->failure) std::rethrow_exception(state_->failure);
  if (state_->stream == nullptr) return true;
  const Current current(context_);
  const bool idle = device().idle(state_->stream, "running an NCCL collective");
  int async_error = 0;
  check_nccl(nccl()->async_error(state_->comm, &async_error));
  check_nccl(async_error);
  return idle;
}

}  // namespace ferry::gpu
