#include "compat/gpu_claim.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>

#include "compat/loaded.hpp"
#include "compat/ucx.hpp"
#include "compat/ucx_cache.hpp"
#include "support/process.hpp"
#include "support/vendor.hpp"

namespace ferry::compat {
namespace {

// MPICH's, since 3.4. It heeds the switches that are set at run time.
auto* run_time_query() {
  return reinterpret_cast<int (*)(int gpu_type, int* is_supported)>(
      dlsym(RTLD_DEFAULT, "PMPIX_GPU_query_support"));
}

// How each of Open MPI's components begins, from opal/mca/mca.h.
struct McaComponent {
  using Version = std::array<int, 3>;
  Version mca_version;
  std::array<char, 16> project;
  Version project_version;
  std::array<char, 32> framework;
  Version framework_version;
  std::array<char, 64> name;
};

std::optional<Obstacle> obstacle_in_ucx(const char* prefix) {
  const Vendor& gpus = vendor();
  if (!is_loaded(gpus.ucx_module))
    return Obstacle{fmt::format("UCX has not loaded its {} module", gpus.toolkit),
                    fmt::format("Use a UCX that was built with {}.", gpus.toolkit)};
  if (!ucx_cache_is_within_reach()) return Obstacle{"UCX is older than 1.12", "Use a later UCX."};
  if (ucx_recognizes_gpu_memory(prefix)) return std::nullopt;
  return Obstacle{"UCX, as it is configured, does not recognise GPU memory",
                  fmt::format("Allow {0}_copy and {0}_ipc in UCX_TLS, which a file ucx.conf may set too.",
                              gpus.platform)};
}

// Open MPI 4 answers by how it was built, and 5 by whether it has found a GPU. Neither asks its transport.
std::optional<Obstacle> obstacle_in_open_mpi(const McaComponent& pml) {
  const auto* const enabled = static_cast<const bool*>(dlsym(RTLD_DEFAULT, "opal_cuda_support"));
  if (!vendor().is_hip && enabled != nullptr && !*enabled)
    return Obstacle{"opal_cuda_support is false",
                    "Give mpiexec --mca opal_cuda_support 1, or set OMPI_MCA_opal_cuda_support=1."};
  std::string transport = fmt::format("pml {}", pml.name.data());
  if (transport == "pml ob1") return std::nullopt;  // it copies for a btl that cannot
  if (transport == "pml ucx") return obstacle_in_ucx("MPI");
  const auto* const mtl =
      static_cast<const McaComponent* const*>(dlsym(RTLD_DEFAULT, "ompi_mtl_base_selected_component"));
  if (transport == "pml cm" && mtl != nullptr && *mtl != nullptr)
    transport = fmt::format("mtl {}", (*mtl)->name.data());
  // Before 5, it gives libfabric a GPU address as if that were the host's.
  if (transport == "mtl ofi" && pml.project_version[0] >= 5) return std::nullopt;
  return Obstacle{fmt::format("its transport, {}, is not known to take GPU memory", transport),
                  "Give mpiexec --mca pml ucx, or set FERRY_NATIVE=on if you know that it does."};
}

// MVAPICH2 answers by how it was built, and reads its switch as a number.
std::optional<Obstacle> obstacle_in_mvapich2() {
  const char* const name = vendor().mvapich2_switch;
  if (std::atoi(environment_variable(name).c_str()) != 0) return std::nullopt;
  return Obstacle{fmt::format("{} is not 1", name), fmt::format("Set {}=1 on every rank.", name)};
}

}  // namespace

// In MPICH 3.4, MPIX_Query_cuda_support fails an assertion whenever it has an answer.
std::optional<bool> host_mpi_claims_gpu_support() {
  if (const auto query = run_time_query()) {
    int is_supported = 0;
    return query(vendor().mpich_gpu_type, &is_supported) == 0 && is_supported == 1;
  }
  void* query = dlsym(RTLD_DEFAULT, fmt::format("P{}", vendor().open_mpi_query).c_str());
  if (query == nullptr) query = symbol_in_host_mpi(vendor().open_mpi_query);
  return query == nullptr ? std::nullopt : std::optional(reinterpret_cast<int (*)()>(query)() == 1);
}

std::optional<Obstacle> obstacle_to_claim(std::string_view version) {
  if (version.find("MVAPICH2") != std::string_view::npos) return obstacle_in_mvapich2();
  if (const void* const pml = dlsym(RTLD_DEFAULT, "mca_pml_base_selected_component"))
    return obstacle_in_open_mpi(*static_cast<const McaComponent*>(pml));
  if (run_time_query() == nullptr)
    return Obstacle{"Ferry cannot tell whether its transport takes GPU memory",
                    "Set FERRY_NATIVE=on if you know that it does."};
  // MPICH copies for a libfabric that cannot, but leaves it all to UCX.
  return is_loaded(ucx_library) ? obstacle_in_ucx(nullptr) : std::nullopt;
}

bool gdrcopy_is_in_use() { return count_open("/dev/gdrdrv") > 0; }

}  // namespace ferry::compat
