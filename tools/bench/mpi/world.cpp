#include "world.hpp"

#include <mpi.h>

#include <array>
#include <stdexcept>
#include <vector>

#include "core/agreement.hpp"

namespace ferry::bench {
namespace {

void check(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  const std::string cause = text.data();
  throw std::runtime_error(std::string(call) + " failed: " + cause.substr(0, cause.find('\n')));
}

#define FERRY_CALL(name, ...) check(bare_ ? PMPI_##name(__VA_ARGS__) : MPI_##name(__VA_ARGS__), "MPI_" #name)

class World final : public Mpi {
 public:
  explicit World(bool bare) : bare_(bare) {
    FERRY_CALL(Comm_dup, MPI_COMM_WORLD, &comm_);
    FERRY_CALL(Comm_set_errhandler, comm_, MPI_ERRORS_RETURN);
    FERRY_CALL(Comm_rank, comm_, &rank_);
    FERRY_CALL(Comm_size, comm_, &ranks_);
    FERRY_CALL(Comm_split_type, comm_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node_);
    FERRY_CALL(Comm_rank, node_, &rank_on_node_);
  }

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }
  int rank_on_node() const override { return rank_on_node_; }

  std::string version() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    FERRY_CALL(Get_library_version, text.data(), &length);
    return text.data();
  }

  void barrier() override { FERRY_CALL(Barrier, comm_); }

  void combine(std::span<double> values, Combine how) override {
    MPI_Op op = how == Combine::sum ? MPI_SUM : how == Combine::min ? MPI_MIN : MPI_MAX;
    FERRY_CALL(Allreduce, MPI_IN_PLACE, values.data(), as_count(values.size()), MPI_DOUBLE, op, comm_);
  }

  bool same_on_node(std::uint64_t value) override {
    std::array<std::uint64_t, 2> bits{value, ~value};
    FERRY_CALL(Allreduce, MPI_IN_PLACE, bits.data(), 2, MPI_UINT64_T, MPI_BOR, node_);
    return (bits[0] & bits[1]) == 0;
  }

  void send(Message message, int peer, int tag) override {
    FERRY_CALL(Send, message.data, message.count, types_[message.type], peer, tag, comm_);
  }
  void receive(Message message, int peer, int tag) override {
    FERRY_CALL(Recv, message.data, message.count, types_[message.type], peer, tag, comm_, MPI_STATUS_IGNORE);
  }
  void start_send(Message message, int peer, int tag) override {
    FERRY_CALL(Isend, message.data, message.count, types_[message.type], peer, tag, comm_,
               &requests_.emplace_back());
  }
  void start_receive(Message message, int peer, int tag) override {
    FERRY_CALL(Irecv, message.data, message.count, types_[message.type], peer, tag, comm_,
               &requests_.emplace_back());
  }
  void wait_for_all() override {
    // GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too short, unless it cannot see the value.
    MPI_Status* volatile const ignored = MPI_STATUSES_IGNORE;
    FERRY_CALL(Waitall, as_count(requests_.size()), requests_.data(), ignored);
    requests_.clear();
  }

  void collective(Operation operation, void* in, void* out, const int* counts) override {
    const int count = *counts;
    switch (operation) {
      case Operation::allreduce: return FERRY_CALL(Allreduce, in, out, count, MPI_FLOAT, MPI_SUM, comm_);
      case Operation::reduce: return FERRY_CALL(Reduce, in, out, count, MPI_FLOAT, MPI_SUM, 0, comm_);
      case Operation::reduce_scatter:
        return FERRY_CALL(Reduce_scatter, in, out, counts, MPI_FLOAT, MPI_SUM, comm_);
      case Operation::bcast: return FERRY_CALL(Bcast, rank_ == 0 ? in : out, count, MPI_BYTE, 0, comm_);
      case Operation::gather: return FERRY_CALL(Gather, in, count, MPI_BYTE, out, count, MPI_BYTE, 0, comm_);
      case Operation::scatter:
        return FERRY_CALL(Scatter, in, count, MPI_BYTE, out, count, MPI_BYTE, 0, comm_);
      case Operation::allgather:
        return FERRY_CALL(Allgather, in, count, MPI_BYTE, out, count, MPI_BYTE, comm_);
      case Operation::alltoall: return FERRY_CALL(Alltoall, in, count, MPI_BYTE, out, count, MPI_BYTE, comm_);
      default: throw std::logic_error("not a collective");
    }
  }
  void broadcast(Message message, int root) override {
    FERRY_CALL(Bcast, message.data, message.count, types_[message.type], root, comm_);
  }

  std::size_t vector_type(const Region& region) override {
    MPI_Datatype& type = types_.emplace_back();
    FERRY_CALL(Type_vector, as_count(region.rows), as_count(region.width), as_count(region.pitch), MPI_BYTE,
               &type);
    FERRY_CALL(Type_commit, &type);
    return types_.size() - 1;
  }
  void pack(Message from, Message to) override {
    int position = 0;
    FERRY_CALL(Pack, from.data, from.count, types_[from.type], to.data, to.count, &position, comm_);
  }

  void open_window(std::byte* base, std::size_t bytes) override {
    if (window_ != MPI_WIN_NULL) return;
    MPI_Win window = MPI_WIN_NULL;
    FERRY_CALL(Win_create, base, static_cast<MPI_Aint>(bytes), 1, MPI_INFO_NULL, comm_, &window);
    window_ = window;
    FERRY_CALL(Win_set_errhandler, window_, MPI_ERRORS_RETURN);
  }
  void lock(int target) override { FERRY_CALL(Win_lock, MPI_LOCK_SHARED, target, 0, window_); }
  void unlock(int target) override { FERRY_CALL(Win_unlock, target, window_); }
  void put(Message message, int target, std::size_t offset) override {
    FERRY_CALL(Put, message.data, message.count, MPI_BYTE, target, static_cast<MPI_Aint>(offset),
               message.count, MPI_BYTE, window_);
  }
  void get(Message message, int target, std::size_t offset) override {
    FERRY_CALL(Get, message.data, message.count, MPI_BYTE, target, static_cast<MPI_Aint>(offset),
               message.count, MPI_BYTE, window_);
  }
  void flush(int target) override { FERRY_CALL(Win_flush, target, window_); }

  void close() override {
    if (window_ != MPI_WIN_NULL) FERRY_CALL(Win_free, &window_);
    for (; types_.size() > 1; types_.pop_back()) FERRY_CALL(Type_free, &types_.back());
    FERRY_CALL(Comm_free, &node_);
    FERRY_CALL(Comm_free, &comm_);
  }

 private:
  bool bare_;
  MPI_Comm comm_ = MPI_COMM_NULL, node_ = MPI_COMM_NULL;
  MPI_Win window_ = MPI_WIN_NULL;
  int rank_ = 0, ranks_ = 0, rank_on_node_ = 0;
  std::vector<MPI_Datatype> types_{MPI_BYTE};
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<Mpi> plain_world() { return std::make_unique<World>(false); }
std::unique_ptr<Mpi> bare_world() { return std::make_unique<World>(true); }

}  // namespace ferry::bench
