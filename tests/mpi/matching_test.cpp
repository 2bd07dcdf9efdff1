// A seeded mix of sends, wildcard receives and probes. It runs once on the plain MPI with host
// arrays and once on Ferry with any memory, and every status and byte must agree.
#include <deque>
#include <random>

#include "harness/world.hpp"

namespace test {
namespace {

struct Calls {
  decltype(&MPI_Isend) isend, issend;
  decltype(&MPI_Recv) recv;
  decltype(&MPI_Irecv) irecv;
  decltype(&MPI_Probe) probe;
  decltype(&MPI_Iprobe) iprobe;
  decltype(&MPI_Mprobe) mprobe;
  decltype(&MPI_Improbe) improbe;
  decltype(&MPI_Mrecv) mrecv;
  decltype(&MPI_Imrecv) imrecv;
  decltype(&MPI_Waitall) waitall;
};

const Calls plain_calls{PMPI_Isend,  PMPI_Issend,  PMPI_Recv,  PMPI_Irecv,  PMPI_Probe,  PMPI_Iprobe,
                        PMPI_Mprobe, PMPI_Improbe, PMPI_Mrecv, PMPI_Imrecv, PMPI_Waitall};
const Calls ferry_calls{MPI_Isend,  MPI_Issend,  MPI_Recv,  MPI_Irecv,  MPI_Probe,  MPI_Iprobe,
                        MPI_Mprobe, MPI_Improbe, MPI_Mrecv, MPI_Imrecv, MPI_Waitall};

struct Message {
  int source, tag;
  std::size_t bytes;
};

class Traffic {
 public:
  Traffic(const Calls& calls, unsigned seed)
      : calls_(calls), shared_(seed), own_(seed * 31 + seed_of(rank)) {}

  std::vector<std::size_t> run() {
    send_all();
    while (!incoming_.empty()) receive_one();
    statuses_.resize(receives_.size());
    calls_.waitall(static_cast<int>(receives_.size()), receives_.data(), statuses_.data());
    calls_.waitall(static_cast<int>(sends_.size()), sends_.data(), MPI_STATUSES_IGNORE);
    for (const MPI_Status& status : statuses_) note(status);
    for (const Array& array : arrays_) {
      const Bytes bytes = array.read();
      record_.push_back(std::hash<std::string>{}({bytes.begin(), bytes.end()}));
    }
    MPI_Barrier(world);
    return record_;
  }

 private:
  static int below(std::mt19937& random, std::size_t limit) { return static_cast<int>(random() % limit); }
  static int any_rank(std::mt19937& random) { return below(random, static_cast<std::size_t>(ranks)); }

  const Array& new_array(std::size_t bytes) {
    const Memory memory = all_memory.at(own_() % all_memory.size());
    const auto seed = static_cast<unsigned>(own_());
    return arrays_.emplace_back(&calls_ == &plain_calls ? Memory::host : memory, pattern(bytes, seed),
                                seed % 16);
  }

  // Every rank draws the whole list, so each knows what it will be sent.
  void send_all() {
    const auto per_route = one_size_per_route();
    const std::array<std::size_t, 8> sizes{0, 40, 96, 96, 200, per_route[1], per_route[1] * 3, per_route[2]};
    for (int i = 0; i < 14 * ranks; ++i) {
      const Message message{any_rank(shared_), below(shared_, 3), sizes.at(shared_() % sizes.size())};
      const int target = any_rank(shared_);
      if (target == rank) incoming_.push_back(message);
      if (message.source != rank) continue;
      const Array& array = new_array(message.bytes);
      (below(own_, 4) == 0 ? calls_.issend : calls_.isend)(array.data(), array.size(), MPI_BYTE, target,
                                                           message.tag, world, &sends_.emplace_back());
    }
  }

  // Picks a pattern, and works out which message MPI's ordering rule gives it. A source wildcard
  // is used only when one source can match, so that the outcome is the same in every run.
  Message choose(int& source, int& tag) {
    const Message aim = incoming_.at(own_() % incoming_.size());
    tag = below(own_, 3) == 0 ? MPI_ANY_TAG : aim.tag;
    const auto fits = [&](const Message& m) { return tag == MPI_ANY_TAG || m.tag == tag; };
    const bool alone =
        std::ranges::all_of(incoming_, [&](const Message& m) { return !fits(m) || m.source == aim.source; });
    source = alone && receives_.empty() ? MPI_ANY_SOURCE : aim.source;
    const auto first =
        std::ranges::find_if(incoming_, [&](const Message& m) { return fits(m) && m.source == aim.source; });
    const Message chosen = *first;
    incoming_.erase(first);
    return chosen;
  }

  void receive_one() {
    int source = 0;
    int tag = 0;
    const std::size_t bytes = choose(source, tag).bytes;
    const Array& array = new_array(bytes + (below(own_, 2) == 0 ? 0 : 150));
    const int way = below(own_, 6);
    MPI_Status status{};
    MPI_Message matched = MPI_MESSAGE_NULL;
    if (way == 0) calls_.probe(source, tag, world, &status);
    for (int found = 0; way == 1 && found == 0;) calls_.iprobe(source, tag, world, &found, &status);
    if (way == 2) calls_.mprobe(source, tag, world, &matched, &status);
    for (int found = 0; way == 3 && found == 0;)
      calls_.improbe(source, tag, world, &found, &matched, &status);
    if (way < 4) note(status);

    const bool block = below(own_, 4) != 0;
    if (matched != MPI_MESSAGE_NULL) {
      block ? calls_.mrecv(array.data(), array.size(), MPI_BYTE, &matched, &status)
            : calls_.imrecv(array.data(), array.size(), MPI_BYTE, &matched, &receives_.emplace_back());
    } else {
      block
          ? calls_.recv(array.data(), array.size(), MPI_BYTE, source, tag, world, &status)
          : calls_.irecv(array.data(), array.size(), MPI_BYTE, source, tag, world, &receives_.emplace_back());
    }
    EXPECT_EQ(matched, MPI_MESSAGE_NULL);
    if (block) note(status);
  }

  void note(const MPI_Status& status) {
    for (const int value : {status.MPI_SOURCE, status.MPI_TAG, count_of(status)})
      record_.push_back(static_cast<std::size_t>(value));
  }

  const Calls& calls_;
  std::mt19937 shared_, own_;
  std::vector<Message> incoming_;
  std::deque<Array> arrays_;
  std::vector<MPI_Request> sends_, receives_;
  std::vector<MPI_Status> statuses_;
  std::vector<std::size_t> record_;
};

TEST(Matching, RandomTrafficAgreesWithThePlainMpi) {
  for (unsigned seed = 1; seed <= 12; ++seed) {
    const auto expected = Traffic(plain_calls, seed).run();
    EXPECT_EQ(Traffic(ferry_calls, seed).run(), expected) << "seed " << seed;
  }
}

TEST(Matching, WildcardsTakeEverySourcesMessagesInOrder) {
  const auto sizes = one_size_per_route();
  std::deque<Array> arrays;
  std::vector<MPI_Request> sends;
  for (int tag = 0; tag < 6; ++tag) {
    const std::size_t bytes = sizes.at(static_cast<std::size_t>(tag % 3));
    const Array& out =
        arrays.emplace_back(tag % 2 == 0 ? Memory::device : Memory::host, pattern(bytes, seed_of(rank, tag)));
    MPI_Isend(out.data(), out.size(), MPI_BYTE, 0, tag, world, &sends.emplace_back());
  }
  std::map<int, int> next_tag;
  for (int i = 0; rank == 0 && i < 6 * ranks; ++i) {
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
    EXPECT_EQ(static_cast<std::size_t>(count_of(status)),
              sizes.at(static_cast<std::size_t>(status.MPI_TAG % 3)));
    const Array in(Memory::device, Bytes(sizes[2]));
    MPI_Recv(in.data(), in.size(), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
    EXPECT_EQ(status.MPI_TAG, next_tag[status.MPI_SOURCE]++);
    Bytes expected =
        pattern(static_cast<std::size_t>(count_of(status)), seed_of(status.MPI_SOURCE, status.MPI_TAG));
    expected.resize(sizes[2]);
    EXPECT_TRUE(same(in.read(), expected));
  }
  MPI_Waitall(6, sends.data(), MPI_STATUSES_IGNORE);
}

TEST(Matching, APersistentHostSendDoesNotOvertakeAGpuSend) {
  const Array first(Memory::device, bytes_of(std::vector{1}));
  const int second = 2;
  std::array<MPI_Request, 2> sends{};
  MPI_Send_init(&second, 1, MPI_INT, next, 0, world, &sends[1]);
  hold_stream(nullptr);
  MPI_Isend(first.data(), 1, MPI_INT, next, 0, world, sends.data());
  MPI_Start(&sends[1]);
  std::array<int, 2> received{};
  for (int& each : received) MPI_Recv(&each, 1, MPI_INT, previous, 0, world, MPI_STATUS_IGNORE);
  MPI_Waitall(2, sends.data(), MPI_STATUSES_IGNORE);
  MPI_Request_free(&sends[1]);
  EXPECT_EQ(received, (std::array{1, 2}));
}

TEST(Matching, ProbingNobodyGivesAnEmptyMessage) {
  const Array array(Memory::device, Bytes(8));
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  MPI_Mprobe(MPI_PROC_NULL, 0, world, &message, &status);
  EXPECT_EQ(message, MPI_MESSAGE_NO_PROC);
  MPI_Mrecv(array.data(), array.size(), MPI_BYTE, &message, &status);
  EXPECT_EQ(message, MPI_MESSAGE_NULL);
  EXPECT_EQ(status.MPI_SOURCE, MPI_PROC_NULL);
  EXPECT_EQ(count_of(status), 0);
}

}  // namespace
}  // namespace test
