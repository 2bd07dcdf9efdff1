// Times MPI_Pack of a GPU vector type beside the kernel that a user would write for that shape.
// Each time includes the wait for completion. Run: ferry run build/tools/bench/pack-bench
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <vector>

namespace {

constexpr std::size_t KiB = 1024, MiB = KiB * KiB;
constexpr std::size_t largest = 64 * MiB;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

// Takes every other block. The shape is known to the compiler, and the unit is the widest that fits.
template <class Unit, unsigned UnitsPerBlock>
__global__ void pack_kernel(const Unit* spread, Unit* packed, unsigned units) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < units) packed[i] = spread[i / UnitsPerBlock * 2 * UnitsPerBlock + i % UnitsPerBlock];
}

template <class Work>
double median_microseconds(const Work& work) {
  constexpr int repeats = 40;
  work();
  std::array<double, 7> samples{};
  for (double& sample : samples) {
    const double start = MPI_Wtime();
    for (int i = 0; i < repeats; ++i) work();
    sample = (MPI_Wtime() - start) / repeats * 1e6;
  }
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

struct Arrays {
  void* spread = nullptr;
  void* packed = nullptr;

  std::vector<char> take(std::size_t bytes) const {
    std::vector<char> copy(bytes);
    check(cudaMemcpy(copy.data(), packed, bytes, cudaMemcpyDefault));
    check(cudaMemset(packed, 0, bytes));
    return copy;
  }
};

// Prints one row of the table, and returns whether both ways gave the same bytes.
template <class Unit, unsigned UnitsPerBlock>
bool compare(const Arrays& arrays) {
  constexpr int block = sizeof(Unit) * UnitsPerBlock;
  constexpr unsigned threads = 256;
  bool same = true;
  std::printf("| %d B |", block);
  for (const std::size_t bytes : {KiB, 32 * KiB, MiB, 8 * MiB, largest}) {
    const auto units = static_cast<unsigned>(bytes / sizeof(Unit));
    const double by_hand = median_microseconds([&] {
      pack_kernel<Unit, UnitsPerBlock><<<(units + threads - 1) / threads, threads>>>(
          static_cast<const Unit*>(arrays.spread), static_cast<Unit*>(arrays.packed), units);
      check(cudaStreamSynchronize(nullptr));
    });
    const auto expected = arrays.take(bytes);
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(static_cast<int>(bytes) / block, block, 2 * block, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    const double by_mpi = median_microseconds([&] {
      int position = 0;
      MPI_Pack(arrays.spread, 1, type, arrays.packed, static_cast<int>(bytes), &position, MPI_COMM_SELF);
    });
    MPI_Type_free(&type);
    same = arrays.take(bytes) == expected && same;
    std::printf(" %.1f / %.1f |", by_mpi, by_hand);
  }
  std::printf("%s\n", same ? "" : " WRONG");
  return same;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  Arrays arrays;
  check(cudaMalloc(&arrays.spread, 2 * largest));
  check(cudaMalloc(&arrays.packed, largest));
  std::vector<std::uint32_t> values(2 * largest / sizeof(std::uint32_t));
  std::generate(values.begin(), values.end(),
                [value = 1U]() mutable { return value = value * 1664525 + 1013904223; });
  check(cudaMemcpy(arrays.spread, values.data(), 2 * largest, cudaMemcpyDefault));

  std::puts("Microseconds: MPI_Pack / hand-written kernel\n");
  std::puts("| Block | 1 KiB | 32 KiB | 1 MiB | 8 MiB | 64 MiB |\n|---|---|---|---|---|---|");
  const std::array rows{compare<std::uint8_t, 1>(arrays),  compare<std::uint16_t, 1>(arrays),
                        compare<std::uint32_t, 1>(arrays), compare<std::uint64_t, 1>(arrays),
                        compare<uint4, 1>(arrays),         compare<uint4, 4>(arrays),
                        compare<uint4, 32>(arrays)};
  MPI_Finalize();
  return std::count(rows.begin(), rows.end(), false) == 0 ? 0 : 1;
}
