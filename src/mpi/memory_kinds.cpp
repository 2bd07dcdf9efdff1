#include "mpi/memory_kinds.hpp"

#include <algorithm>
#include <map>

#include "compat/lazy_handle.hpp"
#include "gpu/platform.hpp"
#include "mpi/entry_points.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"

namespace ferry::mpi {
namespace {

using Kinds = std::optional<std::string>;

constexpr const char* assertion_key = "mpi_assert_memory_alloc_kinds";

template <class Handle>
int discard_kinds(Handle, int, void* kinds, void*) {
  delete static_cast<std::string*>(kinds);
  return MPI_SUCCESS;
}

constinit CommKey comm_kinds_key(discard_kinds<MPI_Comm>);

int window_kinds_key() {
  static constinit LazyHandle<int> lazy;
  return lazy.get(
      [](int* key) {
        return PMPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, discard_kinds<MPI_Win>, key, nullptr);
      },
      [](int* key) { return PMPI_Win_free_keyval(key); });
}

// For objects that cannot have attributes.
template <class Handle>
class KindsByHandle {
 public:
  void set(Handle handle, const Kinds& kinds) {
    const std::lock_guard lock(mutex_);
    kinds_.erase(handle);
    if (kinds) kinds_.emplace(handle, *kinds);
  }
  Kinds get(Handle handle) {
    const std::lock_guard lock(mutex_);
    const auto found = kinds_.find(handle);
    return found == kinds_.end() ? std::nullopt : Kinds(found->second);
  }

 private:
  std::mutex mutex_;
  std::map<Handle, std::string> kinds_;
};

auto* const file_kinds = new KindsByHandle<MPI_File>;
auto* const session_kinds = new KindsByHandle<MPI_Session>;

}  // namespace

Assertion::Assertion(MPI_Info info) : kinds_(info_value(info, assertion_key)) {}

void Assertion::remove_from(MPI_Info info) { check_mpi(PMPI_Info_delete(info, assertion_key)); }

void Assertion::keep_for_comm(MPI_Comm comm) const {
  if (!kinds_ || comm == MPI_COMM_NULL) return;
  pass_on(PMPI_Comm_set_attr(comm, comm_kinds_key.get(), new std::string(*kinds_)));
  const std::vector<std::string> listed = words_of(*kinds_);
  const bool host_only = !listed.empty() && std::ranges::all_of(listed, [](const std::string& kind) {
    return kind == "system" || kind == "mpi" || kind.starts_with("mpi:") ||
           kind == std::string(vendor().platform) + ":host";
  });
  Communicator::of(comm).host_only = host_only;
  if (host_only) any_host_only = true;
}

void Assertion::keep_for_window(MPI_Win window) const {
  if (kinds_) pass_on(PMPI_Win_set_attr(window, window_kinds_key(), new std::string(*kinds_)));
}

void Assertion::keep_for_file(MPI_File file, bool is_new) const {
  if (kinds_ || is_new) file_kinds->set(file, kinds_);
}

void Assertion::keep_for_session(MPI_Session session) const { session_kinds->set(session, kinds_); }

namespace {

constexpr const char* supported_key = "mpi_memory_alloc_kinds";

// A request must come back as it was spelt. All spellings are listed, so none need be remembered.
std::string with_gpu_kinds(std::string kinds) {
  // The answer may not change, and can cost a child process.
  static const bool has_gpu = gpu::gpu_available();
  const std::vector<std::string> listed = words_of(kinds);
  for (const char* restrictor : {"", ":host", ":device", ":managed"}) {
    const std::string kind = std::string(vendor().platform) + restrictor;
    if (has_gpu && std::ranges::count(listed, kind) == 0) kinds += (kinds.empty() ? "" : ",") + kind;
  }
  return kinds;
}

// A kind without a restrictor covers all that it has. The GPU's are listed in full.
bool covers(const std::string& supported, const std::string& asserted) {
  const std::vector<std::string> listed = words_of(supported);
  return std::ranges::all_of(words_of(asserted), [&](const std::string& kind) {
    const std::string plain = kind.substr(0, kind.find(':'));
    return std::ranges::count(listed, kind) > 0 ||
           (plain != std::string(vendor().platform) && std::ranges::count(listed, plain) > 0);
  });
}

// Completes the host MPI's answer. An assertion of an unsupported kind is ignored, as MPI asks.
template <class Owner, class Asserted>
int report_kinds(const char* call, Owner owner, int code, const MPI_Info* info, const Asserted& asserted) {
  if (code != MPI_SUCCESS || running_engine == nullptr || !host_mpi_is_at_least(4, 1)) return code;
  return guarded(call, owner, [&] {
    const std::string supported = with_gpu_kinds(info_value(*info, supported_key).value_or("mpi,system"));
    pass_on(PMPI_Info_set(*info, supported_key, supported.c_str()));
    const Kinds kinds = asserted();
    if (kinds && covers(supported, *kinds)) pass_on(PMPI_Info_set(*info, assertion_key, kinds->c_str()));
    return code;
  });
}

template <class GetAttribute>
Kinds kinds_in_attribute(const GetAttribute& get) {
  void* kinds = nullptr;
  int found = 0;
  pass_on(get(&kinds, &found));
  return found != 0 ? Kinds(*static_cast<std::string*>(kinds)) : std::nullopt;
}

}  // namespace

extern "C" {

FERRY_EXPORT int MPI_Comm_get_info(MPI_Comm comm, MPI_Info* info) {
  return report_kinds("MPI_Comm_get_info", comm, PMPI_Comm_get_info(comm, info), info, [&] {
    return kinds_in_attribute([&](void* kinds, int* found) {
      return PMPI_Comm_get_attr(comm, comm_kinds_key.get(), kinds, found);
    });
  });
}

FERRY_EXPORT int MPI_Win_get_info(MPI_Win window, MPI_Info* info) {
  return report_kinds("MPI_Win_get_info", Window{window}, PMPI_Win_get_info(window, info), info, [&] {
    return kinds_in_attribute(
        [&](void* kinds, int* found) { return PMPI_Win_get_attr(window, window_kinds_key(), kinds, found); });
  });
}

FERRY_EXPORT int MPI_File_get_info(MPI_File file, MPI_Info* info) {
  return report_kinds("MPI_File_get_info", file, PMPI_File_get_info(file, info), info,
                      [&] { return file_kinds->get(file); });
}

FERRY_EXPORT int MPI_Session_get_info(MPI_Session session, MPI_Info* info) {
  return report_kinds("MPI_Session_get_info", MPI_COMM_NULL, PMPI_Session_get_info(session, info), info,
                      [&] { return session_kinds->get(session); });
}
}

}  // namespace ferry::mpi
