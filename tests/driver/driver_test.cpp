// What Ferry assumes of the CUDA driver. On a GPU this tests the assumptions; elsewhere it tests
// that the simulator shares them.
#include <cuda.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "harness/world.hpp"

namespace test {
namespace {

// The driver pins whole pages.
constexpr std::size_t largest_page = 64 * KiB;

CUdeviceptr device_pointer(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

struct Facts {
  explicit Facts(const void* pointer) {
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                     CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                     CU_POINTER_ATTRIBUTE_CONTEXT,
                     CU_POINTER_ATTRIBUTE_BUFFER_ID,
                     CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                     CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, 7> values{&type, &managed, &shareable, &context, &id, &start, &bytes};
    must(cuPointerGetAttributes(7, names.data(), values.data(), device_pointer(pointer)));
  }
  unsigned type = 0, managed = 0, shareable = 0;
  CUcontext context = nullptr;
  unsigned long long id = 0;
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
};

TEST(Driver, TellsMemoryKindsApart) {
  for (const Memory memory : all_memory) {
    SCOPED_TRACE(memory);
    const Array array(memory, Bytes(1000));
    const Facts facts(array.data() + 5);
    EXPECT_EQ(facts.type, on_gpu(memory) ? 2U : memory == Memory::pinned ? 1U : 0U);
    EXPECT_EQ(facts.managed != 0, memory == Memory::managed);
    EXPECT_EQ(facts.shareable != 0, memory == Memory::device);
    EXPECT_EQ(facts.context != nullptr,
              memory == Memory::device || memory == Memory::pinned || memory == Memory::managed);
    EXPECT_EQ(facts.start, memory == Memory::host ? 0 : device_pointer(array.data()));
    EXPECT_EQ(facts.bytes, memory == Memory::host ? 0 : memory == Memory::vmm ? 2 * MiB : 1000);
    if (memory != Memory::managed) {
      EXPECT_EQ(host_can_read(array.data()), !on_gpu(memory));
    }
  }
}

TEST(Driver, AVmmRangeIsItsReservationAndCopiesCrossItsParts) {
  const Array array(Memory::vmm, pattern(4 * MiB, 1));
  const Facts first(array.data());
  const Facts second(array.data() + 3 * MiB);
  EXPECT_EQ(first.start, second.start);
  EXPECT_EQ(second.bytes, 4 * MiB);
  EXPECT_NE(first.id, second.id);
  EXPECT_TRUE(same(array.read(), pattern(4 * MiB, 1)));
}

// It makes no host copy, which could take the freed addresses on the simulator.
TEST(Driver, ReusesAddressesButNotIds) {
  std::map<const void*, unsigned long long> ids;
  for (int round = 0; round < 8; ++round) {
    void* start = nullptr;
    must(cudaMalloc(&start, 4 * MiB));
    EXPECT_NE(std::exchange(ids[start], Facts(start).id), Facts(start).id);
    must(cudaFree(start));
  }
  EXPECT_LT(ids.size(), 8U);
}

TEST(Driver, RefusesCopiesThatLeaveAnAllocation) {
  const Array small(Memory::device, Bytes(1000));
  const Array large(Memory::device, Bytes(2 * largest_page));
  EXPECT_EQ(cuMemcpyAsync(device_pointer(large.data()), device_pointer(small.data()), 2000, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  alignas(largest_page) static std::array<std::uint8_t, 2 * largest_page> host;
  must(cuMemHostRegister(host.data(), largest_page, 0));
  EXPECT_EQ(cuMemHostRegister(host.data(), 4 * KiB, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  must(cuMemHostRegister(&host[largest_page], largest_page, 0));
  EXPECT_EQ(cuMemcpyAsync(device_pointer(large.data()), device_pointer(host.data()), host.size(), nullptr),
            CUDA_ERROR_INVALID_VALUE);
  for (const std::size_t at : {0UL, largest_page}) must(cuMemHostUnregister(&host.at(at)));
}

TEST(Driver, WorkWaitsItsTurnAndTheDefaultStreamWaitsOnlyForBlockingStreams) {
  const Array from(Memory::device, pattern(64, 1));
  const Array to(Memory::pinned, Bytes(64));
  CUevent mark = nullptr;
  must(cuEventCreate(&mark, CU_EVENT_DISABLE_TIMING));
  for (const unsigned flags : {CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING}) {
    CUstream stream = nullptr;
    must(cuStreamCreate(&stream, flags));
    to.write(Bytes(64));
    {
      const Blockage blockage(stream);
      must(cuMemcpyAsync(device_pointer(to.data()), device_pointer(from.data()), 64, stream));
      EXPECT_EQ(cuStreamQuery(CU_STREAM_LEGACY),
                flags == CU_STREAM_DEFAULT ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS);
      must(cuEventRecord(mark, CU_STREAM_LEGACY));
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
      EXPECT_EQ(cuEventQuery(mark), flags == CU_STREAM_DEFAULT ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS);
      EXPECT_TRUE(same(to.read(), Bytes(64)));
    }
    EXPECT_TRUE(same(to.read(), pattern(64, 1)));
    must(cuStreamDestroy(stream));
  }
  must(cuEventDestroy(mark));
}

TEST(Driver, AResetEndsTheContextAndItsPinningButNotPoolMemory) {
  alignas(largest_page) static std::array<std::uint8_t, largest_page> host;
  must(cuMemHostRegister(host.data(), host.size(), CU_MEMHOSTREGISTER_PORTABLE));
  const Array pool(Memory::pool, pattern(64, 1));
  CUcontext context = nullptr;
  unsigned long long before = 0;
  unsigned long long after = 0;
  must(cuCtxGetCurrent(&context));
  must(cuCtxGetId(context, &before));
  must(cudaDeviceReset());
  EXPECT_EQ(cuCtxGetId(context, &after), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(Facts(host.data()).type, 0U);
  must(cudaFree(nullptr));
  must(cuCtxGetId(context, &after));
  EXPECT_NE(after, before);
  EXPECT_TRUE(same(pool.read(), pattern(64, 1)));
}

TEST(Driver, APeersMappingSharesMemoryAndKeepsItTaken) {
  constexpr std::size_t bytes = 64 * MiB;
  const auto free_memory = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    MPI_Barrier(world);
    must(cudaMemGetInfo(&free, &total));
    MPI_Barrier(world);
    return free;
  };
  CUipcMemHandle handle{};
  CUdeviceptr mapped = 0;
  EXPECT_NE(cuIpcGetMemHandle(&handle, device_pointer(Array(Memory::pool, Bytes(64)).data())), CUDA_SUCCESS);
  {
    const Array own(Memory::device, Bytes(bytes));
    must(cuIpcGetMemHandle(&handle, device_pointer(own.data())));
    EXPECT_NE(cuIpcOpenMemHandle(&mapped, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS), CUDA_SUCCESS);
    MPI_Sendrecv_replace(&handle, sizeof handle, MPI_BYTE, next, 0, previous, 0, world, MPI_STATUS_IGNORE);
    must(cuIpcOpenMemHandle(&mapped, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    EXPECT_EQ(Facts(reinterpret_cast<void*>(mapped)).bytes, bytes);
    must(cuMemsetD8Async(mapped, static_cast<unsigned char>(1 + rank), bytes, nullptr));
    must(cuCtxSynchronize());
    MPI_Barrier(world);
    EXPECT_TRUE(same(own.read(), Bytes(bytes, static_cast<std::uint8_t>(1 + next))));
  }
  const std::size_t while_mapped = free_memory();
  must(cuIpcCloseMemHandle(mapped));
  EXPECT_GE(free_memory(), while_mapped + static_cast<std::size_t>(ranks) * bytes - bytes / 2);
}

TEST(Driver, AFreedBuffersMappingIsInTheWayOnlyOfASmallOneOfAnotherSizeInItsPage) {
  struct Case {
    std::size_t first, second;
    CUresult result;
  };
  const Array keeps_the_page(Memory::device, Bytes(64 * KiB));
  for (const Case each :
       {Case{4 * MiB, 4 * MiB, CUDA_SUCCESS}, Case{4 * MiB, 3 * MiB, CUDA_SUCCESS},
        Case{64 * KiB, 64 * KiB, CUDA_SUCCESS}, Case{64 * KiB, 80 * KiB, CUDA_ERROR_ALREADY_MAPPED},
        Case{80 * KiB, 64 * KiB, CUDA_ERROR_ALREADY_MAPPED}, Case{30000, 30008, CUDA_ERROR_ALREADY_MAPPED}}) {
    std::vector<CUdeviceptr> mapped;
    for (const std::size_t bytes : {each.first, each.second}) {
      const auto round = static_cast<int>(mapped.size());
      const Array own(Memory::device, pattern(bytes, seed_of(rank, round)));
      CUipcMemHandle handle{};
      must(cuIpcGetMemHandle(&handle, device_pointer(own.data())));
      MPI_Sendrecv_replace(&handle, sizeof handle, MPI_BYTE, next, 0, previous, 0, world, MPI_STATUS_IGNORE);
      CUdeviceptr start = 0;
      const CUresult result = cuIpcOpenMemHandle(&start, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
      EXPECT_EQ(result, round == 0 ? CUDA_SUCCESS : each.result) << each.first << " then " << each.second;
      if (result == CUDA_SUCCESS) {
        Bytes seen(bytes);
        must(cudaMemcpy(seen.data(), reinterpret_cast<void*>(start), bytes, cudaMemcpyDefault));
        EXPECT_TRUE(same(seen, pattern(bytes, seed_of(previous, round))));
        mapped.push_back(start);
      }
      MPI_Barrier(world);
    }
    for (const CUdeviceptr start : mapped) must(cuIpcCloseMemHandle(start));
  }
}

}  // namespace
}  // namespace test
