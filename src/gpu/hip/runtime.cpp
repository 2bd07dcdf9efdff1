#include "gpu/hip/runtime.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "support/log.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace ferry::gpu::hip {
namespace {

constinit std::atomic<bool> bound{false}, initialized{false};
constinit std::atomic<unsigned long long> loads_examined{0};

// Packages bring their own copies, under names that differ.
struct Search {
  unsigned long long loads = 0;
  std::vector<std::string> paths;
};

int examine(dl_phdr_info* library, std::size_t, void* argument) {
  Search& search = *static_cast<Search*>(argument);
  search.loads = library->dlpi_adds;
  if (search.loads == loads_examined.load(std::memory_order_acquire)) return 1;
  if (std::strstr(library->dlpi_name, "libamdhip64") != nullptr)
    search.paths.emplace_back(library->dlpi_name);
  return 0;
}

// Returns a name that the library lacks, or null.
const char* find_calls(void* library, Runtime& calls) {
  const char* missing = nullptr;
  const auto find = [&]<class Call>(Call& call, const char* name) {
    call = reinterpret_cast<Call>(dlsym(library, name));
    if (call == nullptr) missing = name;
  };
  find(calls.hsa_system_get_info, "hsa_system_get_info");
  missing = nullptr;  // a runtime may open HSA by itself
  find(calls.hipGetErrorName, "hipGetErrorName");
#define FERRY_HIP_FIND(name, ...) find(calls.name, #name);
  FERRY_HIP_CALLS(FERRY_HIP_FIND)
  // It came with ROCm 6, which also renumbered the memory types.
  void* of_rocm_6 = nullptr;
  find(of_rocm_6, "hipGetDevicePropertiesR0600");
  return missing;
}

// The loader's lock may be taken before this one, so no library is opened under it.
void publish(const Runtime& calls) {
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!bound) runtime = calls;
  bound = true;
}

template <std::size_t Bytes>
std::string text_of(Status (*call)(char*, int, int), int ordinal) {
  std::array<char, Bytes> text{};
  forgotten(call(text.data(), Bytes - 1, ordinal));
  return text.data();
}

}  // namespace

bool is_bound() {
  if (bound.load(std::memory_order_acquire)) return true;
  Search search;
  dl_iterate_phdr(examine, &search);
  for (const std::string& path : search.paths) {
    void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    Runtime calls;
    const char* const missing = find_calls(library, calls);
    if (missing == nullptr) {
      publish(calls);
      break;
    }
    say_once("HIP", fmt::format("GPU buffers will not work: {} lacks {}; it must be of ROCm 6 or later", path,
                                missing));
  }
  if (search.loads != loads_examined.load(std::memory_order_relaxed)) loads_examined = search.loads;
  return bound;
}

bool is_initialized() {
  if (initialized.load(std::memory_order_acquire)) return true;
  if (!is_bound()) return false;
  constexpr int major_version = 0;
  std::uint16_t version = 0;
  if (runtime.hsa_system_get_info != nullptr && runtime.hsa_system_get_info(major_version, &version) != 0)
    return false;
  initialized = true;
  return true;
}

bool load_runtime() {
  const std::string rocm = environment_variable("ROCM_PATH");
  for (const std::string& folder : {std::string(), (rocm.empty() ? "/opt/rocm" : rocm) + "/lib/"}) {
    for (const char* soname : {"libamdhip64.so.7", "libamdhip64.so.6"}) {
      if (is_bound()) return true;
      dlopen((folder + soname).c_str(), RTLD_LAZY | RTLD_LOCAL);
    }
  }
  return is_bound();
}

Status forgotten(Status status) noexcept {
  if (status != Status::success && runtime.hipPeekAtLastError() == status) runtime.hipGetLastError();
  return status;
}

void check(Status status, const char* what, Fault fault) {
  if (forgotten(status) == Status::success) return;
  throw Error(status == Status::out_of_memory ? Fault::memory : fault,
              fmt::format("{} failed with {}", what, runtime.hipGetErrorName(status)));
}

std::string name_of(int ordinal) { return text_of<256>(runtime.hipDeviceGetName, ordinal); }

std::string pci_address_of(int ordinal) {
  return normalized(text_of<32>(runtime.hipDeviceGetPCIBusId, ordinal));
}

// Its bytes are hexadecimal digits already.
std::string uuid_of(int ordinal) {
  const Uuid uuid = result_of("identifying a GPU", runtime.hipDeviceGetUuid, ordinal);
  return "GPU-" + std::string(uuid.data(), strnlen(uuid.data(), uuid.size()));
}

}  // namespace ferry::gpu::hip
