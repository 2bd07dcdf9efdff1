#include "entry.hpp"

#include <sys/resource.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <numeric>
#include <vector>

#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry::sim {
namespace {

struct Fuse {
  std::size_t calls = 0;
  std::size_t failing = 0;  // 0 for every call
  bool blown() const { return calls > 0 && calls >= failing; }
};

struct Driver {
  std::vector<int> visible;
  std::map<std::string, Fuse> fuses;
};

Driver* driver = nullptr;
thread_local int exemptions = 0;
thread_local bool calls_prohibited = false;
std::atomic<bool> memory_is_full{false};
std::atomic<void (*)(const char*)> hook{nullptr};

// cuda.h turns cuMemAlloc into cuMemAlloc_v2.
std::string unversioned(const std::string& call) { return call.substr(0, call.find("_v")); }

bool takes_memory(const std::string& call) {
  return call == "cuMemAlloc" || call == "cuStreamCreateWithPriority" || call == "cuModuleLoadData" ||
         call == "cuIpcOpenMemHandle" || call == "cuMemHostRegister";
}

std::vector<int> visible_devices() {
  std::vector<int> devices(settings().sim_devices);
  std::iota(devices.begin(), devices.end(), 0);
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return devices;
  devices.clear();
  for (const std::string& word : words_of(list)) {
    const auto number = parse_number(word);
    if (!number || *number >= settings().sim_devices) break;
    devices.push_back(static_cast<int>(*number));
  }
  return devices;
}

}  // namespace

std::mutex& mutex() {
  static auto* const instance = new std::mutex;
  return *instance;
}

void initialize() {
  if (driver == nullptr) {
    driver = new Driver{visible_devices(), {}};
    for (const std::string& word : words_of(settings().sim_fail)) {
      const auto colon = word.find(':');
      driver->fuses[word.substr(0, colon)].failing =
          colon == std::string::npos ? 0 : parse_number(word.substr(colon + 1)).value_or(0);
    }
    // Each allocation holds a file descriptor.
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  require(!driver->visible.empty(), CUDA_ERROR_NO_DEVICE);
}

int device_count() { return static_cast<int>(driver->visible.size()); }

int physical_device(int ordinal) {
  require(ordinal >= 0 && ordinal < device_count(), CUDA_ERROR_INVALID_DEVICE);
  return driver->visible[static_cast<std::size_t>(ordinal)];
}

void run_hook(const char* call) {
  const auto function = hook.load();
  if (function != nullptr && exemptions == 0) function(unversioned(call).c_str());
}

void prohibit_calls_from_this_thread() { calls_prohibited = true; }

void admit(const char* call) {
  require(!calls_prohibited, CUDA_ERROR_NOT_PERMITTED);
  require(driver != nullptr && !driver->visible.empty(), CUDA_ERROR_NOT_INITIALIZED);
  if (exemptions > 0) return;
  require(!memory_is_full || !takes_memory(unversioned(call)), CUDA_ERROR_OUT_OF_MEMORY);
  if (driver->fuses.empty()) return;
  const auto found = driver->fuses.find(unversioned(normalized(call)));
  if (found == driver->fuses.end()) return;
  Fuse& fuse = found->second;
  ++fuse.calls;
  require(fuse.failing != 0 && fuse.failing != fuse.calls, CUDA_ERROR_UNKNOWN);
}

Exempt::Exempt() { ++exemptions; }
Exempt::~Exempt() { --exemptions; }

// Not the driver's. From now on, each driver call starts by giving its name to `function`, unless that is
// null.
FERRY_SIM_EXPORT void cuSimSetHook(void (*function)(const char* call)) { hook = function; }

// Not the driver's. A test brackets its own driver calls with 1 and -1, which exempts them too.
FERRY_SIM_EXPORT void cuSimExempt(int change) { exemptions += change; }

// Not the driver's. While it is full, the calls that need device memory, if only for page tables, fail.
FERRY_SIM_EXPORT void cuSimFillMemory(bool full) { memory_is_full = full; }

// Not the driver's. Whether FERRY_SIM_FAIL has made this call fail in this process.
FERRY_SIM_EXPORT bool cuSimHasFailed(const char* call) {
  const std::lock_guard lock(mutex());
  if (driver == nullptr) return false;
  const auto found = driver->fuses.find(normalized(call));
  return found != driver->fuses.end() && found->second.blown();
}

}  // namespace ferry::sim
