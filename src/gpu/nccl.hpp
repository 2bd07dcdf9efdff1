// NCCL, bound at run time if it is installed.
#pragma once
#include <array>
#include <functional>
#include <memory>
#include <set>
#include <thread>
#include <tuple>

#include "gpu/kernels/reduce_job.hpp"
#include "support/numbers.hpp"

namespace ferry::gpu {

class Context;
class UserStream;

// One NCCL communicator. Any NCCL call may block on a peer, so a thread of its own makes them all,
// one at a time: start one, then poll `done`.
class Nccl : Immovable {
 public:
  using Id = std::array<char, 128>;
  enum class Verb { broadcast, allgather, reduce, allreduce, reduce_scatter };
  struct Call {
    Verb verb;
    Address send, receive;
    std::size_t count;  // for each rank; in bytes if nothing is reduced
    Arithmetic arithmetic{Number::int8, Operator::sum, false};
    int root = 0;
  };

  static bool installed();
  static bool computes(const Arithmetic& arithmetic);

  // The context must be a primary one. Throws if no thread can be made.
  explicit Nccl(Context& context);
  // Aborts the communicator. That can wait for a kernel, so destroy it without the lock.
  // A call that is stuck is left to its thread, and a communicator that a graph may use is left as it is.
  ~Nccl();

  const Context& context() const { return context_; }
  Id& id();
  void make_id();
  void join(int ranks, int rank);
  // NCCL connects within the first call that uses each of its algorithms. If that fails on one rank, the
  // others are left with a kernel that never ends, and with half a result. `connect` has it do so beforehand,
  // and touches none of the program's buffers or streams. All ranks must call it alike.
  bool is_connected_for(const Call& call, bool on_streams) const;
  void connect(const Call& call, bool on_streams);
  // On the program's stream, if one is given, which must not be a per-thread one. `done` then waits for no
  // kernel.
  void start(const Call& call, const UserStream* stream);
  // Whether the last call, and its work on the GPU, have ended. Throws if they failed.
  bool done();

 private:
  struct State;
  // What NCCL picks an algorithm by.
  using Signature = std::tuple<Verb, std::size_t, Number, Operator>;
  static Signature signature_of(const Call& call);
  void ask(std::function<void(State&)> request);

  Context& context_;
  std::shared_ptr<State> state_;
  std::set<Signature> connected_;
  bool is_connected_for_streams_ = false;
  std::thread thread_;
};

}  // namespace ferry::gpu
