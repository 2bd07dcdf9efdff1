// What one rank's machine has, and what it allows.
#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "checks.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"

namespace ferry::doctor {
namespace {

bool is_there(const char* path) { return access(path, F_OK) == 0; }

bool has_rdma_card() {
  std::error_code missing;
  return !std::filesystem::is_empty("/sys/class/infiniband", missing) && !missing;
}

std::string find_gpudirect(const gpu::Inventory& gpus) {
  if (gpus.devices.empty() || !has_rdma_card()) return {};
  if (is_there("/sys/module/nvidia_peermem") || is_there("/sys/kernel/mm/memory_peers/nv_mem"))
    return "through the peer-memory module";
  return gpus.devices[0].dma_buf ? "through DMA-BUF" : "";
}

std::string find_gdrcopy() {
  void* const library = is_there("/dev/gdrdrv") ? dlopen("libgdrapi.so.2", RTLD_LAZY) : nullptr;
  if (library == nullptr) return {};
  dlclose(library);
  return "present";
}

std::string find_nccl() {
  void* const library = dlopen(vendor().collectives_library, RTLD_LAZY);
  if (library == nullptr) return {};
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(library, "ncclGetVersion"));
  int code = 0;
  if (get_version == nullptr || get_version(&code) != 0 || code < 10000) return "present";
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

Finding why_no_gpu(const gpu::Inventory& gpus) {
  if (gpus.driver.empty()) {
    return {Severity::fault, "no-driver",
            fmt::format("There is no usable {} driver ({}).", vendor().toolkit, vendor().library),
            vendor().is_hip ? "Load ROCm's module, or set ROCM_PATH. --simulate needs no GPU."
                            : "Run on a GPU node, give a container its GPUs, or keep the toolkit's stubs off "
                              "LD_LIBRARY_PATH. "
                              "--simulate needs no GPU."};
  }
  const char* const visible = std::getenv(vendor().visible_devices);
  return {Severity::fault, "no-gpu", fmt::format("No GPU is visible: {}.", gpus.failure),
          visible == nullptr
              ? fmt::format("Ask the scheduler for GPUs, and see whether {} lists them.", vendor().monitor)
              : fmt::format("Correct or unset {}, which is '{}'.", vendor().visible_devices, visible)};
}

void try_gpu(RankFacts& facts) {
  try {
    gpu::use_first_device();
    const gpu::DeviceBytes room(std::string(8 * MiB, '\0'));
    facts.gpu = facts.gpus.devices[0].uuid;
  } catch (const std::exception& error) {
    facts.findings.push_back(
        {Severity::fault, "gpu-unusable", fmt::format("Device 0 cannot be used: {}.", error.what()),
         fmt::format(
             "See in {} whether it is full or in an exclusive mode. --bind-gpu gives each rank its own.",
             vendor().monitor)});
    return;
  }
  try {
    gpu::try_pinning(std::min(8 * MiB, settings().pinned_pool));
  } catch (const std::exception& error) {
    facts.findings.push_back({Severity::warning, "pinned-memory",
                              fmt::format("Copies will be slower: {}.", error.what()),
                              "Raise the job's memory limit, or lower FERRY_PINNED_POOL."});
  }
}

// CUDA pins memory whatever this limit is, but an RDMA card's driver does not.
void check_locked_memory(Findings& findings) {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur >= settings().pinned_pool) return;
  const bool matters = has_rdma_card();
  findings.push_back(
      {matters ? Severity::warning : Severity::note, "locked-memory",
       fmt::format(
           "`ulimit -l` is {}, less than FERRY_PINNED_POOL. An RDMA network may fail to register buffers{}.",
           size_text(limit.rlim_cur), matters ? "" : ", but this node has none"),
       "Set `ulimit -l unlimited` where the launcher's daemons start; in Docker, --ulimit memlock=-1."});
}

void check_shared_memory(const Place& place, Findings& findings) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < settings().pinned_pool) {
    findings.push_back(
        {Severity::warning, "shared-memory",
         fmt::format(
             "`ulimit -f` is {}, so ranks cannot share their pinned pools, and lose the route `shared`.",
             size_text(limit.rlim_cur)),
         "Raise `ulimit -f`, or lower FERRY_PINNED_POOL to it."});
  }
  constexpr std::size_t wanted = 128 * MiB;  // Docker's default is half of this, and too little for NCCL
  struct statvfs room {};
  if (place.local_rank != 0 || statvfs("/dev/shm", &room) != 0 || room.f_blocks == 0) return;
  const std::size_t available = room.f_bavail * room.f_frsize;
  if (available >= wanted) return;
  findings.push_back(
      {Severity::warning, "shared-memory",
       fmt::format("/dev/shm has {} MiB free. The MPI and NCCL die of a bus error when it is full.",
                   available / MiB),
       "Empty or enlarge it; in Docker, --shm-size=1g."});
}

}  // namespace

void survey_machine(RankFacts& facts) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  facts.host = host.data();
  facts.gpus = gpu::take_inventory();
  facts.gpudirect = find_gpudirect(facts.gpus);
  facts.gdrcopy = find_gdrcopy();
  facts.nccl = find_nccl();
  if (facts.gpus.devices.empty()) return facts.findings.push_back(why_no_gpu(facts.gpus));
  try_gpu(facts);
}

void check_limits(const Place& place, Findings& findings) {
  check_locked_memory(findings);
  check_shared_memory(place, findings);
}

}  // namespace ferry::doctor
