// Collectives match in the order of their calls, whatever their forms and each rank's memory and timing.
#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "harness/window.hpp"
#include "mpi/common.hpp"

namespace test {
namespace {

int below(std::mt19937& random, int limit) { return static_cast<int>(random() % as_size(limit)); }

// One random collective on a ring, which knows its result. `shared` draws the same numbers on all ranks.
class RandomCollective {
 public:
  RandomCollective(int id, std::mt19937& shared, std::mt19937& own)
      : id_(id),
        kind_(static_cast<Kind>(below(shared, kinds))),
        form_(std::array{blocking, nonblocking, nonblocking, nonblocking, persistent}.at(
            as_size(below(shared, 5)))),
        count_(std::array{2, large_int_count(), large_int_count(), 5 * large_int_count()}.at(
            as_size(below(shared, 4)))),
        root_(below(shared, ranks)),
        mix_(below(shared, 4)),
        out_(draw_memory(own), bytes_of(sent_by(rank))),
        in_(kind_ == bcast || below(own, 4) == 0 ? draw_memory(own) : memory_, bytes_of(at_first())) {
    for (int each = 0; each < ranks; ++each) {
      counts_.push_back(length(kind_ == alltoallv ? each + rank : each));
      displacements_.push_back(each * count_);
    }
  }

  bool is_persistent() const { return form_ == persistent; }

  void init(MPI_Comm comm) {
    if (is_persistent() && request_ == MPI_REQUEST_NULL) call(comm);
  }
  void start(MPI_Comm comm) {
    init(comm);
    EXPECT_EQ(is_persistent() ? MPI_Start(&request_) : call(comm), MPI_SUCCESS);
  }
  void wait() { EXPECT_EQ(MPI_Wait(&request_, MPI_STATUS_IGNORE), MPI_SUCCESS); }
  void finish() {
    wait();
    if (is_persistent()) MPI_Request_free(&request_);
    EXPECT_TRUE(same(in_.read(), bytes_of(expected())))
        << "call " << id_ << " of kind " << kind_ << " in form " << form_ << ", " << count_ << " numbers";
  }

 private:
  enum Kind { barrier, bcast, all_reduce, to_root, scan, allgatherv, alltoallv, neighbor, kinds };
  enum Style { blocking, nonblocking, persistent };
  using Numbers = std::vector<unsigned>;

  // A quarter of the calls are all on the host, and a quarter all on the GPU.
  Memory draw_memory(std::mt19937& own) {
    constexpr std::array choices{Memory::host,   Memory::host,   Memory::pinned,
                                 Memory::device, Memory::device, Memory::pool};
    return memory_ = mix_ == 0   ? Memory::host
                     : mix_ == 1 ? Memory::device
                                 : choices.at(as_size(below(own, 6)));
  }
  int length(int block) const { return (block + root_) % 3 == 2 ? 0 : count_ - block % 2; }
  Numbers sent_by(int sender) const {
    return values_of<unsigned>(pattern(4 * as_size(count_ * ranks), seed_of(sender, id_)));
  }
  Numbers at_first() const {
    return kind_ == bcast && rank == root_ ? sent_by(rank) : Numbers(as_size(count_ * ranks));
  }

  Numbers expected() const {
    Numbers result = at_first();
    for (int each = 0; each < ranks; ++each) {
      const Numbers sent = sent_by(each);
      const auto add = [&](int from, int n, int to) {
        for (int i = 0; i < n; ++i) result[as_size(to + i)] += sent[as_size(from + i)];
      };
      if (kind_ == all_reduce || (kind_ == to_root && rank == root_) || (kind_ == scan && each <= rank) ||
          (kind_ == bcast && each == root_ && rank != root_) || (kind_ == neighbor && each == previous))
        add(0, count_, 0);
      if (kind_ == allgatherv) add(0, length(each), each * count_);
      if (kind_ == alltoallv) add(rank * count_, length(each + rank), each * count_);
    }
    return result;
  }

  int call(MPI_Comm comm) {
    const auto in_form = [&](auto now, auto later, auto prepare, auto... arguments) {
      if (form_ == blocking) return now(arguments..., comm);
      if (form_ == nonblocking) return later(arguments..., comm, &request_);
      return prepare(arguments..., comm, MPI_INFO_NULL, &request_);
    };
#define IN_FORM(Name, Iname, ...) \
  in_form(MPI_##Name, MPI_##Iname, FERRY_PERSISTENT(Name) __VA_OPT__(, ) __VA_ARGS__)
    void* const s = out_.data();
    void* const r = in_.data();
    const int* const counts = counts_.data();
    const int* const places = displacements_.data();
    MPI_Datatype type = MPI_UNSIGNED;
    switch (kind_) {
      case bcast: return IN_FORM(Bcast, Ibcast, r, count_, type, root_);
      case all_reduce: return IN_FORM(Allreduce, Iallreduce, s, r, count_, type, MPI_SUM);
      case to_root: return IN_FORM(Reduce, Ireduce, s, r, count_, type, MPI_SUM, root_);
      case scan: return IN_FORM(Scan, Iscan, s, r, count_, type, MPI_SUM);
      case allgatherv:
        return IN_FORM(Allgatherv, Iallgatherv, s, length(rank), type, r, counts, places, type);
      case alltoallv: return IN_FORM(Alltoallv, Ialltoallv, s, counts, places, type, r, counts, places, type);
      case neighbor: return IN_FORM(Neighbor_alltoall, Ineighbor_alltoall, s, count_, type, r, count_, type);
      default: return IN_FORM(Barrier, Ibarrier);
    }
#undef IN_FORM
  }

  int id_;
  Kind kind_;
  Style form_;
  int count_, root_, mix_;
  Memory memory_ = Memory::host;  // the last one drawn
  Array out_, in_;
  std::vector<int> counts_, displacements_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

MPI_Comm new_ring() {
  const int weight = 1;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(world, 1, &previous, &weight, 1, &next, &weight, MPI_INFO_NULL, 0, &comm);
  return comm;
}

void use_and_free(MPI_Comm comm) {
  const Array array(Memory::device, repeated(1));
  wait_on(iallreduce_sum(array, comm));
  EXPECT_TRUE(same(array.read(), repeated(ranks)));
  MPI_Comm_free(&comm);
}

class Ordering : public WindowTest {
 protected:
  using Interruption = std::function<void(MPI_Comm)>;

  void SetUp() override {
    if (ranks == 1) GTEST_SKIP() << "needs two ranks";
    WindowTest::SetUp();
  }

  // Starts random collectives, with `interrupt` between some and `at_end` after all, and then checks them.
  static void run_sequence(MPI_Comm comm, unsigned seed, const Interruption& interrupt = {},
                           const std::function<void()>& at_end = {}) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Deadline guard = watchdog();
    std::mt19937 shared(seed);
    std::mt19937 own(1000 * seed + seed_of(rank) + 1);
    std::deque<RandomCollective> calls;
    for (int id = 0; id < length; ++id) {
      calls.emplace_back(id, shared, own);
      if (below(shared, 2) == 0) calls.back().init(comm);
    }
    for (int id = 0; id < length; ++id) {
      if (below(own, 4) == 0) std::this_thread::sleep_for(std::chrono::microseconds(below(own, 3000)));
      calls[as_size(id)].start(comm);
      if (below(own, 8) == 0) calls[as_size(below(own, id + 1))].wait();
      if (interrupt && id % 4 == static_cast<int>(seed % 4)) interrupt(comm);
    }
    if (at_end) at_end();
    std::vector<std::size_t> order(calls.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), own);
    for (const std::size_t id : order) calls[id].finish();
  }

  // Each ring takes two sequences, so that the second finds it used.
  static void run_sequences(unsigned first_seed, unsigned rings, const Interruption& interrupt = {}) {
    for (unsigned seed = first_seed; seed < first_seed + 2 * rings; seed += 2) {
      MPI_Comm comm = new_ring();
      run_sequence(comm, seed, interrupt);
      run_sequence(comm, seed + 1, interrupt);
      MPI_Comm_free(&comm);
    }
  }

  static constexpr int length = 10;
};

TEST_F(Ordering, RandomSequences) { run_sequences(0, 12); }

TEST_F(Ordering, AcrossCommDup) {
  run_sequences(100, 2, [](MPI_Comm comm) {
    MPI_Comm copy = MPI_COMM_NULL;
    MPI_Comm_dup(comm, &copy);
    use_and_free(copy);
  });
}

TEST_F(Ordering, AcrossCommIdup) {
  run_sequences(200, 2, [](MPI_Comm comm) { use_and_free(idup_of(comm)); });
}

TEST_F(Ordering, BesideAPendingCommIdup) {
#ifdef OPEN_MPI
  GTEST_SKIP() << "Open MPI mixes up the steps of MPI_Comm_idup with later non-blocking collectives";
#endif
  for (unsigned seed = 300; seed < 304; ++seed) {
    MPI_Comm comm = new_ring();
    std::deque<MPI_Comm> copies;
    std::vector<MPI_Request> requests;
    run_sequence(comm, seed, [&](MPI_Comm parent) {
      MPI_Comm_idup(parent, &copies.emplace_back(), &requests.emplace_back());
    });
    const Deadline guard = watchdog();
    for (MPI_Request request : requests) wait_on(request);
    for (MPI_Comm copy : copies) use_and_free(copy);
    MPI_Comm_free(&comm);
  }
}

TEST_F(Ordering, AcrossCommSplit) {
  run_sequences(400, 2, [](MPI_Comm comm) {
    MPI_Comm reversed = MPI_COMM_NULL;
    MPI_Comm_split(comm, 0, -rank, &reversed);
    use_and_free(reversed);
  });
}

TEST_F(Ordering, AcrossWinCreate) {
  const Array exposed(rank == 0 ? Memory::host : Memory::device, Bytes(64));
  run_sequences(500, 2, [&](MPI_Comm comm) {
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), exposed.size(), 1, MPI_INFO_NULL, comm, &window);
    MPI_Win_free(&window);
  });
}

TEST_F(Ordering, AcrossFileOpen) {
  const std::string path = scratch_path(world);
  int opened = 0;
  run_sequences(600, 2, [&](MPI_Comm comm) {
    MPI_File file = open_scratch(comm, path + "-" + std::to_string(++opened));
    MPI_File_close(&file);
  });
}

TEST_F(Ordering, AcrossCommFree) {
#ifdef OPEN_MPI
  GTEST_SKIP() << "Open MPI crashes if a communicator is freed under a collective on host memory";
#endif
  for (unsigned seed = 700; seed < 706; ++seed) {
    MPI_Comm comm = new_ring();
    if (seed % 2 == 0) run_sequence(comm, seed + 50);
    run_sequence(comm, seed, {}, [&] { MPI_Comm_free(&comm); });
  }
}

// Rank 1 starts its calls only once rank 0's have returned.
TEST_F(Ordering, CommIdupDoesNotWaitForAnEarlierCollective) {
  const Deadline guard = watchdog();
  for (const Memory at_peers : {Memory::device, Memory::host}) {
    const Lenient parent;
    for (const char* age : {"new", "used"}) {
      const Array array(rank == 0 ? Memory::device : at_peers, repeated(1));
      if (rank == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, parent.comm, MPI_STATUS_IGNORE);
      std::array requests{iallreduce_sum(array, parent.comm), MPI_Request{MPI_REQUEST_NULL}};
      MPI_Comm copy = MPI_COMM_NULL;
      MPI_Comm_idup(parent.comm, &copy, &requests[1]);
      if (rank == 0) MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, parent.comm);
      MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
      EXPECT_TRUE(same(array.read(), repeated(ranks))) << age << ", " << at_peers;
      use_and_free(copy);
    }
  }
}

}  // namespace
}  // namespace test
