// Making windows, Put and Get, and synchronisation.
#include <numeric>
#include <thread>

#include "harness/random_type.hpp"
#include "harness/window.hpp"

namespace test {
namespace {

using Windows = WindowTest;
using namespace std::chrono_literals;
using Flavor = Window::Flavor;

bool cooperating() { return ferry::settings().helper_thread; }

// The first half of the window is written, and the second read.
void put_and_get(Memory at_target, Memory at_origin, std::size_t bytes, Epoch epoch,
                 Flavor flavor = Flavor::created) {
  SCOPED_TRACE(testing::Message() << at_origin << " on " << at_target << ", " << bytes << " B, epoch "
                                  << int(epoch));
  const Window window(at_target, pattern(2 * bytes, seed_of(rank, 1)), flavor);
  const Array out(at_origin, pattern(bytes, seed_of(rank)), 1);
  const Array in(at_origin, Bytes(bytes), 3);
  window.during(epoch, [&] {
    EXPECT_EQ(MPI_Put(out.data(), out.size(), MPI_BYTE, next, window.at(next), out.size(), MPI_BYTE, window),
              0);
    EXPECT_EQ(
        MPI_Get(in.data(), in.size(), MPI_BYTE, next, window.at(next, bytes), in.size(), MPI_BYTE, window),
        0);
  });
  const Bytes theirs = pattern(2 * bytes, seed_of(next, 1));
  EXPECT_TRUE(same(in.read(), Bytes(theirs.begin() + in.size(), theirs.end())));
  Bytes expected = pattern(2 * bytes, seed_of(rank, 1));
  std::ranges::copy(pattern(bytes, seed_of(previous)), expected.begin());
  EXPECT_TRUE(same(window.read(), expected));
}

TEST_F(Windows, PutAndGetTakeAnyMemoryAtBothEnds) {
  std::size_t turn = 0;
  for (const Memory at_target : all_memory) {
    for (const Memory at_origin : {Memory::host, Memory::pinned, Memory::device, Memory::pool}) {
      const std::size_t bytes = one_size_per_route()[++turn % 3];
      put_and_get(at_target, at_origin, bytes, all_epochs[turn / 3 % 4]);
    }
  }
}

TEST_F(Windows, EveryKindOfEpochWorksOnEveryKindOfWindow) {
  const bool dynamic = cooperating();
  const Memory mine = rank % 2 == 0 ? Memory::device : Memory::host;
  for (const Epoch epoch : all_epochs) {
    put_and_get(Memory::device, Memory::device, 40000, epoch);
    put_and_get(mine, Memory::device, 40000, epoch);
    if (dynamic) put_and_get(Memory::device, Memory::device, 40000, epoch, Flavor::dynamic);
    if (dynamic) put_and_get(mine, Memory::pool, 100, epoch, Flavor::dynamic);
  }
}

TEST_F(Windows, TwoThatHoldHostMemoryAreKeptApart) {
  const Memory mine = rank % 2 == 0 ? Memory::host : Memory::device;
  for (const Flavor flavor : {Flavor::created, Flavor::dynamic}) {
    if (flavor == Flavor::dynamic && !cooperating()) continue;
    const Window first(mine, Bytes(64), flavor);
    const Window second(mine, Bytes(64), flavor);
    for (const Window* window : {&first, &second}) {
      const Bytes out = pattern(64, seed_of(rank, window == &first ? 0 : 1));
      window->during(Epoch::lock, [&] {
        MPI_Put(out.data(), 64, MPI_BYTE, next, window->at(next), 64, MPI_BYTE, *window);
      });
    }
    EXPECT_TRUE(same(first.read(), pattern(64, seed_of(previous, 0))));
    EXPECT_TRUE(same(second.read(), pattern(64, seed_of(previous, 1))));
  }
}

TEST_F(Windows, PutAndGetGoStraightThroughIpcOnANode) {
  const RoutesTaken routes("one_sided");
  put_and_get(Memory::device, Memory::device, 64, Epoch::fence);
  const bool maps = same_node(rank, next) && ferry::settings().allow_ipc &&
                    ferry::settings().sim_fail.find("Ipc") == std::string::npos;
  EXPECT_EQ(routes.names(), !cooperating() ? "staged" : ranks == 1 ? "self" : maps ? "ipc" : "served");
}

TEST_F(Windows, DerivedTypesWorkOnBothSides) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const RandomType type(seed);
    SCOPED_TRACE(type.recipe());
    const Memory memory = seed % 3 == 0 ? Memory::pool : Memory::device;
    const Window window(memory, pattern(type.span(), 1));
    const Array out(Memory::device, pattern(type.span(), 2));
    const Array in(seed % 2 == 0 ? Memory::device : Memory::host, pattern(type.span(), 1));
    Bytes expected = pattern(type.span(), 1);
    Bytes packed(static_cast<std::size_t>(type.packed_bytes()) + 1);
    std::array positions{0, 0};
    PMPI_Pack(pattern(type.span(), 2).data() + type.lead(), type.count(), type.type(), packed.data(),
              type.packed_bytes(), positions.data(), world);
    PMPI_Unpack(packed.data(), type.packed_bytes(), &positions[1], expected.data() + type.lead(),
                type.count(), type.type(), world);
    if (type.lead() < 0 || !cooperating()) continue;
    window.during(Epoch::fence, [&] {
      MPI_Put(out.data() + type.lead(), type.count(), type.type(), next, type.lead(), type.count(),
              type.type(), window);
    });
    window.during(Epoch::lock, [&] {
      MPI_Get(in.data() + type.lead(), type.count(), type.type(), next, type.lead(), type.count(),
              type.type(), window);
    });
    EXPECT_TRUE(same(window.read(), expected));
    EXPECT_TRUE(same(in.read(), expected));
  }
}

TEST_F(Windows, AStridedGpuOriginReachesAHostWindow) {
  int* base = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  // MPICH 4.0 misplaces windows that are not a multiple of 16 bytes.
  MPI_Win_allocate(4 * sizeof(int), sizeof(int), MPI_INFO_NULL, world, static_cast<void*>(&base), &window);
  const Array out(Memory::device, bytes_of(std::vector{1, 0, 2, 0, rank}));
  const Array in(Memory::device, bytes_of(std::vector(5, 9)));
  const Type type = vector_type(3, 1, 2, MPI_INT);
  MPI_Win_fence(0, window);
  MPI_Put(out.data(), 1, type, next, 0, 3, MPI_INT, window);
  MPI_Win_fence(0, window);
  MPI_Get(in.data(), 1, type, next, 0, 3, MPI_INT, window);
  MPI_Win_fence(0, window);
  EXPECT_EQ(std::vector(base, base + 3), (std::vector{1, 2, previous}));
  EXPECT_EQ(values_of<int>(in.read()), (std::vector{1, 9, 2, 9, rank}));
  MPI_Win_free(&window);
}

TEST_F(Windows, RequestsAndFlushesCompleteCalls) {
  for (const Memory memory : {Memory::device, Memory::vmm, Memory::host}) {
    const Window window(memory, Bytes(3000));
    const Array out(Memory::device, pattern(3000, seed_of(rank)));
    const Array in(Memory::device, Bytes(3000));
    window.during(Epoch::lock_all, [&] {
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Rput(out.data(), 3000, MPI_BYTE, next, 0, 3000, MPI_BYTE, window, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      MPI_Win_flush(next, window);
      MPI_Rget(in.data(), 3000, MPI_BYTE, next, 0, 3000, MPI_BYTE, window, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT_TRUE(same(in.read(), out.read()));
      in.write(Bytes(3000));
      for (int at = 0; at < 3000; at += 2)
        MPI_Get(in.data() + at, 2, MPI_BYTE, next, at, 2, MPI_BYTE, window);
      MPI_Win_flush_local_all(window);
      EXPECT_TRUE(same(in.read(), out.read()));
    });
  }
}

TEST_F(Windows, ARequestWithAStridedHostTargetIsCompleteWhenItSaysSo) {
  constexpr int count = 50000;
  const Window window(Memory::host, Bytes(4UL * 2 * count));
  const Type every_other = vector_type(count, 1, 2, MPI_INT);
  const Array out(Memory::device, pattern(4UL * count, seed_of(rank)));
  const Array in(Memory::device, Bytes(4UL * count));
  window.during(Epoch::lock, [&] {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Rput(out.data(), count, MPI_INT, next, 0, 1, every_other, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(next, window);
    MPI_Get(in.data(), count, MPI_INT, next, 0, count, MPI_INT, window);  // leaves other bytes in the pool
    MPI_Win_flush(next, window);
    MPI_Rget(in.data(), count, MPI_INT, next, 0, 1, every_other, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_TRUE(same(in.read(), out.read()));
  });
}

// In each round, rank 0 gets a number into its own window, where rank 1 then reads it.
TEST_F(Windows, AGetIntoTheWindowItselfIsThereForOthersWhenItsEpochEnds) {
  if (ranks == 1) GTEST_SKIP() << "needs two ranks";
  constexpr int rounds = 12;
  std::vector<int> numbers(1 << 16);
  if (rank == 1) std::iota(numbers.begin(), numbers.end(), 1);
  const Window window(rank == 0 ? Memory::device : Memory::host, bytes_of(numbers));
  const auto get = [&](void* to, int count, int target, int from) {
    MPI_Get(to, count, MPI_INT, target, 4L * from, count, MPI_INT, window);
  };
  for (int round = 0, seen = 0; round < rounds; ++round) {
    if (round < rounds / 2) {
      MPI_Win_fence(0, window);
      if (rank == 0) get(window.array().data(), 60000, 1, round);
      MPI_Win_fence(0, window);
      if (rank == 1) get(&seen, 1, 0, 59999);
      MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    } else {
      if (rank == 0) {
        MPI_Win_lock_all(0, window);
        get(&seen, 1, 0, 0);  // the lock may be lazy
        MPI_Win_flush(0, window);
      }
      MPI_Barrier(world);
      if (rank == 0) {
        get(window.array().data(), 60000, 1, round);
        MPI_Win_unlock_all(window);
      } else if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        get(&seen, 1, 0, 59999);
        MPI_Win_unlock(0, window);
      }
    }
    MPI_Barrier(world);
    EXPECT_TRUE(rank != 1 || seen == 60000 + round) << "round " << round << " saw " << seen;
  }
}

TEST_F(Windows, AnEmptyDatatypeMovesNothingOnADynamicWindow) {
  if (!cooperating()) GTEST_SKIP() << "needs a helper";
  const Window window(Memory::device, Bytes(64), Flavor::dynamic);
  const Array out(Memory::device, Bytes(64, 1));
  const Type empty = vector_type(0, 1, 1, MPI_INT);
  window.during(Epoch::fence, [&] {
    EXPECT_EQ(MPI_Put(out.data(), 1, empty, next, window.at(next), 1, empty, window), MPI_SUCCESS);
  });
  EXPECT_TRUE(same(window.read(), Bytes(64)));
}

// The target waits for the data without a call, so only its helper can have served the origin.
TEST_F(Windows, APassiveTargetMakesNoCall) {
  if (ranks == 1 || !cooperating()) GTEST_SKIP() << "needs a second rank with a helper";
  if (!same_node(0, 1) && !helper_calls_mpi) GTEST_SKIP() << "needs FERRY_ASYNC_PROGRESS between nodes";
  for (const Memory memory : {Memory::device, Memory::pool}) {
    const Window window(memory, Bytes(100000));
    const Array out(Memory::device, Bytes(100000, 3));
    if (rank == 0) {
      std::this_thread::sleep_for(150ms);
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
      MPI_Put(out.data(), out.size(), MPI_BYTE, 1, 0, out.size(), MPI_BYTE, window);
      MPI_Win_flush(1, window);
      MPI_Accumulate(out.data(), out.size(), MPI_INT8_T, 1, 0, out.size(), MPI_INT8_T, MPI_SUM, window);
      MPI_Win_unlock(1, window);
    } else if (rank == 1) {
      const auto deadline = std::chrono::steady_clock::now() + 30s;
      while (window.array().read() != Bytes(100000, 6) && std::chrono::steady_clock::now() < deadline)
        std::this_thread::sleep_for(5ms);
      EXPECT_TRUE(same(window.array().read(), Bytes(100000, 6)));
    }
  }
}

TEST_F(Windows, AnExclusiveLockKeepsOthersOut) {
  const Window window(Memory::device, Bytes(sizeof(int)));
  const Array value(Memory::device, Bytes(sizeof(int)));
  for (int round = 0; round < 20; ++round) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(value.data(), 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_flush(0, window);
    value.write(bytes_of(std::vector{values_of<int>(value.read())[0] + 1}));
    MPI_Put(value.data(), 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_unlock(0, window);
  }
  MPI_Barrier(world);
  EXPECT_EQ(values_of<int>(window.read())[0], rank == 0 ? 20 * ranks : 0);
}

TEST_F(Windows, OpeningAnEpochWaitsForTheTargetsDefaultStream) {
  for (const Epoch epoch : {Epoch::fence, Epoch::post_start}) {
    const Window window(Memory::device, Bytes(64));
    const Array in(Memory::host, Bytes(64));
    Blockage blockage(nullptr);
    must(cudaMemsetAsync(window.array().data(), 5, 64));
    const std::jthread opener([&] {
      std::this_thread::sleep_for(rank == 0 ? 60ms : 1ms);
      blockage.open();
    });
    window.during(epoch, [&] { MPI_Get(in.data(), 64, MPI_BYTE, next, 0, 64, MPI_BYTE, window); });
    EXPECT_TRUE(same(in.read(), Bytes(64, 5)));
  }
}

template <class T>
T attribute_of(MPI_Win window, int key) {
  T value{};
  int found = 0;
  MPI_Win_get_attr(window, key, static_cast<void*>(&value), &found);
  EXPECT_EQ(found, 1);
  return value;
}

TEST_F(Windows, AnInfoKeyAllocatesOnTheGpu) {
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "ferry_memory_kind", device_kind().c_str());
  int* base = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate(400, sizeof(int), info, world, static_cast<void*>(&base), &window);
  MPI_Info_free(&info);
  EXPECT_EQ(attribute_of<int*>(window, MPI_WIN_BASE), base);
  EXPECT_EQ(*attribute_of<MPI_Aint*>(window, MPI_WIN_SIZE), 400);
  EXPECT_EQ(*attribute_of<int*>(window, MPI_WIN_CREATE_FLAVOR), MPI_WIN_FLAVOR_ALLOCATE);
  EXPECT_EQ(*attribute_of<int*>(window, MPI_WIN_MODEL), cooperating() ? MPI_WIN_UNIFIED : MPI_WIN_SEPARATE);
  MPI_Win_fence(0, window);
  MPI_Put(&rank, 1, MPI_INT, next, 99, 1, MPI_INT, window);
  MPI_Win_fence(0, window);
  int last = -1;
  must(cudaMemcpy(&last, base + 99, sizeof last, cudaMemcpyDeviceToHost));
  EXPECT_EQ(last, previous);
  cudaPointerAttributes memory{};
  must(cudaPointerGetAttributes(&memory, base));
  EXPECT_EQ(memory.type, cudaMemoryTypeDevice);
  MPI_Win_free(&window);
  must(cudaPointerGetAttributes(&memory, base));
  EXPECT_EQ(memory.type, cudaMemoryTypeUnregistered);
}

TEST_F(Windows, AnUnknownMemoryKindOnOneRankLeavesNoneWaiting) {
  for (const std::string& kind_of_others : {std::string("system"), device_kind()}) {
    for (const MPI_Aint bytes : {0, 64}) {
      const Lenient lenient;
      MPI_Info info = MPI_INFO_NULL;
      MPI_Info_create(&info);
      MPI_Info_set(info, "ferry_memory_kind", rank == 0 ? "gpu" : kind_of_others.c_str());
      void* base = nullptr;
      MPI_Win window = MPI_WIN_NULL;
      const int error = MPI_Win_allocate(bytes, 1, info, lenient.comm, &base, &window);
      MPI_Info_free(&info);
      const int of_others = cooperating() ? MPI_ERR_OTHER : MPI_SUCCESS;
      EXPECT_EQ(class_of(error), rank == 0 ? MPI_ERR_INFO_VALUE : of_others);
      EXPECT_EQ(window == MPI_WIN_NULL, cooperating());
      if (window != MPI_WIN_NULL) MPI_Win_free(&window);
    }
  }
}

TEST_F(Windows, AnAttributesCallbackSeesTheWindowThatIsBeingFreed) {
  const auto note_base = [](MPI_Win window, int, void* base, void*) {
    *static_cast<void**>(base) = attribute_of<void*>(window, MPI_WIN_BASE);
    return static_cast<int>(MPI_SUCCESS);
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_base, &key, nullptr);
  void* base = nullptr;
  void* seen = nullptr;
  {
    const Window window(Memory::device, Bytes(64));
    base = window.array().data();
    MPI_Win_set_attr(window, key, static_cast<void*>(&seen));
  }
  MPI_Win_free_keyval(&key);
  EXPECT_EQ(seen, base);
}

TEST_F(Windows, MisuseIsAnError) {
  if (!cooperating()) GTEST_SKIP() << "the host MPI checks these";
  const Window window(Memory::device, Bytes(64));
  const Array out(Memory::device, Bytes(64, 1));
  const auto put = [&](int target, MPI_Aint at, int count, int room) {
    return class_of(MPI_Put(out.data(), count, MPI_BYTE, target, at, room, MPI_BYTE, window));
  };
#ifndef OPEN_MPI  // some of whose components check no epochs
  EXPECT_EQ(put(next, 0, 8, 8), MPI_ERR_RMA_SYNC);
#endif
  window.during(Epoch::fence, [&] {
    EXPECT_EQ(put(next, 60, 8, 8), MPI_ERR_RMA_RANGE);
    EXPECT_EQ(put(next, -1, 8, 8), MPI_ERR_DISP);
    EXPECT_EQ(put(ranks, 0, 8, 8), MPI_ERR_RANK);
    EXPECT_EQ(put(next, 0, 8, 4), MPI_ERR_TRUNCATE);
    EXPECT_EQ(put(MPI_PROC_NULL, 0, 8, 8), MPI_SUCCESS);
    EXPECT_EQ(put(next, 64, 0, 0), MPI_SUCCESS);
    EXPECT_NE(MPI_Accumulate(out.data(), 1, MPI_FLOAT, next, 0, 1, MPI_INT, MPI_SUM, window), MPI_SUCCESS);
    EXPECT_EQ(class_of(MPI_Accumulate(out.data(), 1, MPI_INT, next, 0, 1, MPI_INT, MPI_MINLOC, window)),
              MPI_ERR_OP);
  });
  EXPECT_TRUE(same(window.read(), Bytes(64)));
}

TEST_F(Windows, TheTargetOfADynamicWindowChecksTheRange) {
  if (!cooperating()) GTEST_SKIP() << "needs a helper";
  const Window window(Memory::device, Bytes(64), Flavor::dynamic);
  const Bytes out(64, 1);
  MPI_Win_lock_all(0, window);
  MPI_Put(out.data(), 64, MPI_BYTE, next, window.at(next, 32), 64, MPI_BYTE, window);
  EXPECT_EQ(class_of(MPI_Win_unlock_all(window)), MPI_ERR_RMA_RANGE);
  MPI_Barrier(world);
  EXPECT_TRUE(same(window.read(), Bytes(64)));
}

}  // namespace
}  // namespace test
