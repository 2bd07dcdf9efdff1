#include "compat/host_mpi.hpp"

#include <array>
#include <climits>

namespace ferry {

std::exception_ptr host_error(int code) {
  return std::exchange(handler_skipped, false) ? std::make_exception_ptr(Unraised{code})
                                               : std::make_exception_ptr(Raised{code});
}

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  PMPI_Error_string(code, text.data(), &length);
  throw Error(Fault::resource, std::string("the host MPI failed: ") + text.data());
}

bool world_is_running() {
  int initialized = 0;
  int finalized = 0;
  PMPI_Initialized(&initialized);
  PMPI_Finalized(&finalized);
  return initialized != 0 && finalized == 0;
}

int test_if_complete(MPI_Request* request, int* done, MPI_Status* status) {
  if (request == nullptr) return PMPI_Test(request, done, status);
  const int code = PMPI_Request_get_status(*request, done, MPI_STATUS_IGNORE);
  return *done != 0 ? PMPI_Wait(request, status) : code;
}

std::string host_mpi_description() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  PMPI_Get_library_version(text.data(), &length);
  return text.data();
}

bool host_mpi_matches_starts_in_order() {
  static const bool is_intel = host_mpi_description().starts_with("Intel");
  return is_intel;
}

bool host_mpi_is_at_least(int version, int subversion) {
  std::pair<int, int> own;
  PMPI_Get_version(&own.first, &own.second);
  return own >= std::pair(version, subversion);
}

void free_own_request(MPI_Request* request) {
  if (may_poll_host_mpi() || world_is_running() || host_mpi_is_at_least(4, 1)) PMPI_Request_free(request);
}

std::size_t received_bytes(const MPI_Status& status) {
#if !FERRY_MAY_BE_MPICH
  return status._ucount;  // part of its ABI, and on the path of every message
#else
  int count = 0;
  PMPI_Get_count(&status, MPI_BYTE, &count);
  if (count >= 0) return static_cast<std::size_t>(count);
  MPI_Count large = 0;
  PMPI_Get_elements_x(&status, MPI_BYTE, &large);
  return large < 0 ? 0 : static_cast<std::size_t>(large);
#endif
}

void set_received_bytes(MPI_Status& status, std::size_t bytes) {
  PMPI_Status_set_elements_x(&status, MPI_BYTE, static_cast<MPI_Count>(bytes));
}

MPI_Status empty_status() {
  MPI_Status status{};
  status.MPI_SOURCE = MPI_ANY_SOURCE;
  status.MPI_TAG = MPI_ANY_TAG;
  return status;
}

MPI_Comm private_comm(MPI_Comm parent, MPI_Group group) {
  MPI_Comm made = MPI_COMM_NULL;
  check_mpi(PMPI_Comm_create_group(parent, group, 0, &made));
  PMPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
  return made;
}

std::optional<std::string> info_value(MPI_Info info, const char* key) {
  std::array<char, MPI_MAX_INFO_VAL + 1> value{};
  int found = 0;
  if (info != MPI_INFO_NULL) pass_on(PMPI_Info_get(info, key, MPI_MAX_INFO_VAL - 1, value.data(), &found));
  return found != 0 ? std::optional<std::string>(value.data()) : std::nullopt;
}

bool host_mpi_steps_back_by_one() {
  MPI_Datatype made = MPI_DATATYPE_NULL;
  check_mpi(PMPI_Type_create_hvector(2, 1, -1, MPI_BYTE, &made));
  const OwnedType type(made);
  MPI_Count low = 0;
  MPI_Count span = 0;
  check_mpi(PMPI_Type_get_true_extent_x(type.get(), &low, &span));
  return low < 0;
}

OwnedType::OwnedType(MPI_Datatype type) : type_(type) { check_mpi(PMPI_Type_commit(&type_)); }

OwnedType::~OwnedType() {
  if (type_ != MPI_DATATYPE_NULL) PMPI_Type_free(&type_);
}

OwnedType type_of_bytes(std::size_t bytes) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  check_mpi(PMPI_Type_contiguous(static_cast<int>(bytes <= INT_MAX ? bytes : GiB), MPI_BYTE, &type));
  OwnedType simple(type);
  if (bytes <= INT_MAX) return simple;
  const std::array lengths{narrow<int>(bytes / GiB), static_cast<int>(bytes % GiB)};
  const std::array<MPI_Aint, 2> offsets{0, static_cast<MPI_Aint>(bytes - bytes % GiB)};
  const std::array<MPI_Datatype, 2> types{simple.get(), MPI_BYTE};
  check_mpi(PMPI_Type_create_struct(2, lengths.data(), offsets.data(), types.data(), &type));
  return OwnedType(type);
}

RawBytes::RawBytes(std::size_t bytes) {
  if (bytes <= INT_MAX) {
    count_ = static_cast<int>(bytes);
  } else {
    large_ = type_of_bytes(bytes);
  }
}

}  // namespace ferry
