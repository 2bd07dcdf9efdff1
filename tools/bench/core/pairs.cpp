// Messages between each rank of the job's first half and its partner in the second. A trial may have
// one rank, which is then its own partner.
#include "workload.hpp"

namespace ferry::bench {
namespace {

constexpr int data_tag = 1, reply_tag = 2;

int partner_of(const Task& task) { return (task.rank + task.ranks / 2) % task.ranks; }
bool leads(const Task& task) { return task.rank < partner_of(task); }
bool is_symmetric(const Task& task) {
  return task.ranks == 1 || task.operation() == Operation::ping_pong ||
         task.operation() == Operation::both_ways;
}
bool sends(const Task& task) { return is_symmetric(task) || leads(task); }
bool receives(const Task& task) { return is_symmetric(task) || !leads(task); }

class PingPong final : public Workload {
 public:
  PingPong(const Task& task, const Carrier& carrier)
      : mpi_(carrier.mpi),
        partner_(partner_of(task)),
        leads_(leads(task)),
        in_(input_piece(carrier, 0, task.bytes)),
        out_(output_piece(carrier, 0, task.bytes)) {}

  void step() override {
    if (leads_) send_input();
    mpi_.receive(out_.message(), partner_, data_tag);
    out_.upload();
    out_.finish();
    if (!leads_) send_input();
  }

 private:
  void send_input() {
    in_.download();
    mpi_.send(in_.message(), partner_, data_tag);
  }

  Mpi& mpi_;
  int partner_;
  bool leads_;
  Piece in_, out_;
};

// Tries PingPong's blocking calls on one rank, where each needs a non-blocking partner.
class Echo final : public Workload {
 public:
  Echo(const Task& task, const Carrier& carrier)
      : mpi_(carrier.mpi),
        in_(input_piece(carrier, 0, task.bytes).message()),
        out_(output_piece(carrier, 0, task.bytes).message()) {}

  void step() override {
    mpi_.start_receive(out_, 0, data_tag);
    mpi_.send(in_, 0, data_tag);
    mpi_.wait_for_all();
    mpi_.start_send(in_, 0, data_tag);
    mpi_.receive(out_, 0, data_tag);
    mpi_.wait_for_all();
  }

 private:
  Mpi& mpi_;
  Message in_, out_;
};

// A window of messages. If they go one way, an empty reply says that they have arrived.
class Stream final : public Workload {
 public:
  Stream(const Task& task, const Carrier& carrier) : mpi_(carrier.mpi), partner_(partner_of(task)) {
    for (int i = 0; i < task.options.window; ++i) {
      if (sends(task)) in_.push_back(input_piece(carrier, task.offset_of(i), task.bytes));
      if (receives(task)) out_.push_back(output_piece(carrier, task.offset_of(i), task.bytes));
    }
  }

  void step() override {
    for (const Piece& piece : out_) mpi_.start_receive(piece.message(), partner_, data_tag);
    for (const Piece& piece : in_) {
      piece.download();
      mpi_.start_send(piece.message(), partner_, data_tag);
    }
    mpi_.wait_for_all();
    upload_all(out_);
    if (in_.empty()) mpi_.send({&reply_, 0}, partner_, reply_tag);
    if (out_.empty()) mpi_.receive({&reply_, 0}, partner_, reply_tag);
  }

 private:
  Mpi& mpi_;
  int partner_;
  std::vector<Piece> in_, out_;
  std::byte reply_{};
};

Footprint pair_footprint(const Task& task) {
  const std::size_t bytes = task.bytes * static_cast<std::size_t>(task.slots());
  return {sends(task) ? bytes : 0, receives(task) ? bytes : 0};
}

Contents pair_contents(const Task& task, std::uint64_t seed) {
  return {sends(task) ? task.slots_of(task.rank, seed) : Bytes{},
          receives(task) ? task.slots_of(partner_of(task), seed) : Bytes{}};
}

std::unique_ptr<Workload> pair_workload(const Task& task, const Carrier& carrier) {
  if (task.operation() != Operation::ping_pong) return make_workload<Stream>(task, carrier);
  return task.ranks > 1 ? make_workload<PingPong>(task, carrier) : make_workload<Echo>(task, carrier);
}

}  // namespace

Recipe pair_recipe() { return {pair_footprint, pair_contents, pair_workload}; }

}  // namespace ferry::bench
