// Enqueued, captured and ordinary calls in a seeded mix, against the same calls on host arrays.
#include <deque>

#include "mpi/enqueuing.hpp"
#include "mpi/random_calls.hpp"

namespace test {
namespace {

constexpr std::size_t mix_room = 96 * KiB;

int length_of_mix(int usual) {
  const char* const given = std::getenv("TEST_STEPS");
  return given != nullptr ? std::stoi(given) : usual;
}

// Only the stream orders its work: it loads both buffers, the call runs, and it saves the result and spoils
// both.
class MixedStep {
 public:
  MixedStep(RandomCalls::Call call, Memory memory) : call_(std::move(call)), memory_(memory) {}

  void load(unsigned seed) {
    Bytes both = pattern(2 * mix_room, seed);
    source_.write(both);
    call_.make(both.data(), both.data() + mix_room);
    expected_.assign(both.begin() + mix_room, both.end());
  }

  void run(const OwnStream& stream) const {
    stream.copy(buffers_.data(), source_.data(), 2 * mix_room);
    if (!on_gpu(memory_)) stream.finish();
    call_.make(buffers_.data(), buffers_.data() + mix_room);
    stream.copy(result_.data(), buffers_.data() + mix_room, mix_room);
    if (on_gpu(memory_)) stream.fill(buffers_, 0xEE);
  }

  void check() const { EXPECT_TRUE(same(result_.read(), expected_)) << call_.name << " in " << memory_; }

 private:
  RandomCalls::Call call_;
  Memory memory_;
  Array source_{Memory::device, Bytes(2 * mix_room)}, buffers_{memory_, Bytes(2 * mix_room)},
      result_{Memory::device, Bytes(mix_room)};
  Bytes expected_;
};

class RandomMix : public testing::Test {
 protected:
  Memory gpu_memory() { return all_memory.at(2 + own() % 4); }

  OwnStream stream;
  RandomCalls calls{17, mix_room};
  std::mt19937 shared{1}, own{seed_of(rank)};  // NOLINT(cert-msc51-cpp): runs should repeat
  unsigned loads = 0;
};

TEST_F(RandomMix, OfEnqueuedAndOrdinaryCalls) {
  const RoutesTaken messages("received");
  const RoutesTaken collectives("collectives");
  const ferry::FollowStream following(stream);
  for (int left = length_of_mix(160); left > 0; left -= 16) {
    const Deadline guard = watchdog();
    const bool all_enqueue = shared() % 2 == 0;
    std::deque<MixedStep> steps;
    for (int step = 0; step < 16; ++step)
      steps.emplace_back(calls.draw(), all_enqueue || own() % 4 > 0 ? gpu_memory() : Memory::host)
          .load(seed_of(rank, static_cast<int>(++loads)));
    hold_stream(stream);
    for (const MixedStep& step : steps) {
      const ferry::EnqueueOn enqueuing(all_enqueue || own() % 3 > 0 ? static_cast<cudaStream_t>(stream)
                                                                    : FERRY_NO_STREAM);
      step.run(stream);
    }
    stream.finish();
    for (const MixedStep& step : steps) step.check();
  }
  if (!all_can_enqueue()) return;
  EXPECT_NE(messages.names().find("stream"), std::string::npos);
  EXPECT_NE(collectives.names().find("stream"), std::string::npos);
}

TEST_F(RandomMix, OfGraphsAndOrdinaryCalls) {
  if (!all_can_enqueue()) GTEST_SKIP() << "these ranks cannot capture their calls";
  for (int left = length_of_mix(96); left > 0; left -= 12) {
    const Deadline guard = watchdog();
    std::array<std::deque<MixedStep>, 4> steps;  // of three graphs, and of ordinary calls
    std::deque<Graph> graphs;
    for (std::deque<MixedStep>& some : steps) {
      for (int step = 0; step < 3; ++step) some.emplace_back(calls.draw(), gpu_memory());
      const ferry::EnqueueOn enqueuing(stream);
      if (graphs.size() < 3)
        graphs.emplace_back(
            stream, [&] { std::ranges::for_each(some, [&](const MixedStep& step) { step.run(stream); }); });
    }
    for (int replay = 0; replay < 8; ++replay) {
      const std::size_t which = shared() % steps.size();
      for (MixedStep& step : steps.at(which)) step.load(seed_of(rank, static_cast<int>(++loads)));
      const ferry::FollowStream following(stream);
      for (int again = 0; which < graphs.size() && again < 2; ++again) graphs[which].replay();
      if (which == graphs.size())
        std::ranges::for_each(steps.back(), [&](const MixedStep& step) { step.run(stream); });
      stream.finish();
      for (const MixedStep& step : steps.at(which)) step.check();
    }
  }
}

// Each replay passes the last one's result on and adds to it, so one wrong byte would show at the end.
TEST_F(RandomMix, OfManyReplays) {
  if (!all_can_enqueue()) GTEST_SKIP() << "these ranks cannot capture their calls";
  constexpr int words = 5000;
  std::array<Bytes, 2> expected{pattern(words * sizeof(int), seed_of(rank)), Bytes(words * sizeof(int))};
  const Array state(Memory::device, expected[0]);
  const Array passed(Memory::device, expected[1]);
  const auto step = [](std::uint8_t* own_words, std::uint8_t* received) {
    MPI_Sendrecv(own_words + sizeof(int), words - 1, MPI_UNSIGNED, next, 0, received, words - 1, MPI_UNSIGNED,
                 previous, 0, world, MPI_STATUS_IGNORE);
    MPI_Allreduce(own_words, received + (words - 1) * sizeof(int), 1, MPI_UNSIGNED, MPI_BXOR, world);
    MPI_Scan(received, own_words, words, MPI_UNSIGNED, MPI_SUM, world);
  };
  const Graph graph(stream, [&] {
    const ferry::EnqueueOn enqueuing(stream);
    step(state.data(), passed.data());
  });
  const int replays = length_of_mix(100);
  for (int replay = 0; replay < replays; ++replay) step(expected[0].data(), expected[1].data());
  for (int replay = 0; replay < replays; ++replay) graph.replay();
  stream.finish();
  EXPECT_TRUE(same(state.read(), expected[0]));
  EXPECT_FALSE(same(expected[0], Bytes(expected[0].size())));
}

}  // namespace
}  // namespace test
