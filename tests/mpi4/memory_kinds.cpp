#include <array>
#include <cstdlib>

#include "traffic.hpp"

namespace scenario {
namespace {

constexpr const char* kinds_key = "mpi_memory_alloc_kinds";
constexpr const char* assert_key = "mpi_assert_memory_alloc_kinds";

// One test runs this on the simulator's HIP face.
std::string platform() {
  const char* const vendor = std::getenv("FERRY_GPU");
  return vendor != nullptr && std::string(vendor) == "hip" ? "rocm" : "cuda";
}

std::string value_of(MPI_Info info, const char* key) {
  std::array<char, MPI_MAX_INFO_VAL + 1> value{};
  int length = value.size();
  int found = 0;
  MPI_Info_get_string(info, key, &length, value.data(), &found);
  return found != 0 ? value.data() : "unset";
}

struct Hint {
  Hint(const char* key, const std::string& value) {
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value.c_str());
  }
  Hint(const Hint&) = delete;
  Hint& operator=(const Hint&) = delete;
  ~Hint() { MPI_Info_free(&info); }
  MPI_Info info = MPI_INFO_NULL;
};

// Also checks the supported kinds, which every object reports.
template <class Handle>
std::string asserted(int (*get_info)(Handle, MPI_Info*), Handle handle) {
  MPI_Info info = MPI_INFO_NULL;
  get_info(handle, &info);
  const std::string kinds = "," + value_of(info, kinds_key) + ",";
  for (const char* kind : {",mpi,", ",system,"}) EXPECT(kinds.find(kind) != std::string::npos);
  for (const char* restrictor : {",", ":host,", ":device,", ":managed,"})
    EXPECT(kinds.find("," + platform() + restrictor) != std::string::npos);
  EXPECT(kinds.find(platform() == "cuda" ? "rocm" : "cuda") == std::string::npos);
  EXPECT(kinds.find("unheard") == std::string::npos);
  std::string value = value_of(info, assert_key);
  MPI_Info_free(&info);
  return value;
}

void check_host_mpi_is_not_told(MPI_Comm comm) {
  MPI_Comm made = MPI_COMM_NULL;
  const Hint hint(assert_key, "mpi:alloc_mem");
  MPI_Comm_dup_with_info(comm, hint.info, &made);
  EXPECT(asserted(MPI_Comm_get_info, made) == "mpi:alloc_mem");
  EXPECT(value_of(hint.info, assert_key) == "mpi:alloc_mem");
  MPI_Info hosts = MPI_INFO_NULL;
  PMPI_Comm_get_info(made, &hosts);
  EXPECT(value_of(hosts, assert_key) == "unset");
  MPI_Info_free(&hosts);
  MPI_Comm_free(&made);
}

void check_communicators(const Session& session, MPI_Info on_device) {
  MPI_Comm comm = session.new_comm("asserting", on_device);
  EXPECT(asserted(MPI_Comm_get_info, comm) == platform() + ":device");
  check_message(comm, Way::either);
  check_sum(comm, Way::either);
  MPI_Comm_set_info(comm, Hint("mpi_assert_no_any_tag", "true").info);
  EXPECT(asserted(MPI_Comm_get_info, comm) == platform() + ":device");
  MPI_Comm_set_info(comm, Hint(assert_key, "system," + platform()).info);
  EXPECT(asserted(MPI_Comm_get_info, comm) == "system," + platform());

  std::array<MPI_Comm, 4> made{};
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_dup(comm, made.data());
  MPI_Comm_dup_with_info(comm, Hint(assert_key, platform() + ":device," + platform() + ":unheard").info,
                         &made[1]);
  MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, on_device, &made[2]);
  MPI_Comm_idup_with_info(comm, on_device, &made[3], &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (std::size_t i = 0; i < made.size(); ++i) {
    EXPECT(asserted(MPI_Comm_get_info, made[i]) == (i < 2 ? "unset" : platform() + ":device"));
    MPI_Comm_free(&made[i]);
  }
  MPI_Comm_free(&comm);
}

void check_file_hints(MPI_Comm comm, MPI_Info on_device) {
  constexpr int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
  MPI_File file = MPI_FILE_NULL;
  MPI_File_open(comm, scratch_path(comm).c_str(), mode, on_device, &file);
  EXPECT(asserted(MPI_File_get_info, file) == platform() + ":device");
  MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", Hint(assert_key, platform() + ":managed").info);
  EXPECT(asserted(MPI_File_get_info, file) == platform() + ":managed");
  MPI_File_close(&file);
  MPI_File_open(comm, (scratch_path(comm) + "2").c_str(), mode, MPI_INFO_NULL, &file);
  EXPECT(asserted(MPI_File_get_info, file) == "unset");
  MPI_File_close(&file);
}

void check_window_hints(MPI_Comm comm, MPI_Info on_device) {
  MPI_Win window = MPI_WIN_NULL;
  void* base = nullptr;
  MPI_Win_allocate(8, 1, MPI_INFO_NULL, comm, static_cast<void*>(&base), &window);
  EXPECT(asserted(MPI_Win_get_info, window) == "unset");
  MPI_Win_set_info(window, on_device);
  EXPECT(asserted(MPI_Win_get_info, window) == platform() + ":device");
  MPI_Win_free(&window);
}

const Scenario memory_kinds("memory-kinds", [] {
  const Hint on_device(assert_key, platform() + ":device");
  Session asking("asking", Hint(kinds_key, "system," + platform() + ":device,unheard").info);
  Session asserting("asserting session", on_device.info);
  EXPECT(asserted(MPI_Session_get_info, asking.handle) == "unset");
  EXPECT(asserted(MPI_Session_get_info, asserting.handle) == platform() + ":device");
  asserting.finalize();
  check_communicators(asking, on_device.info);
  MPI_Init(nullptr, nullptr);
  check_file_hints(asking.comm, on_device.info);
  asking.finalize();
  EXPECT(asserted(MPI_Comm_get_info, MPI_COMM_WORLD) == "unset");
  check_host_mpi_is_not_told(MPI_COMM_WORLD);
  check_window_hints(MPI_COMM_WORLD, on_device.info);
  MPI_Finalize();
});

}  // namespace
}  // namespace scenario
