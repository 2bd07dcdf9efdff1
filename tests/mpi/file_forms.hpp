// Every form of reading and writing a file, each run to its completion.
#pragma once
#include <functional>
#include <string>
#include <vector>

#include "harness/world.hpp"

namespace test {

struct FileForm {
  // Whether it uses the shared file pointer, for which all ranks need the same view.
  bool ordered() const { return name.find("_ordered") != std::string::npos; }
  bool collective() const { return ordered() || name.find("_all") != std::string::npos; }

  std::string name;
  std::function<void(MPI_File, void*, int, MPI_Datatype, MPI_Status*)> call;
};

// The offset of the forms that take one, in etypes.
constexpr MPI_Offset explicit_offset = 3;

// clang-format off
#define FILE_FORM(name, ...)                                                           \
  FileForm{#name, [](MPI_File f, void* b, int n, MPI_Datatype t, MPI_Status* s) {      \
    MPI_Request r = MPI_REQUEST_NULL;                                                  \
    EXPECT_EQ(MPI_File_##name __VA_ARGS__, MPI_SUCCESS);                               \
    if (r != MPI_REQUEST_NULL) {                                                       \
      EXPECT_EQ(MPI_Wait(&r, s), MPI_SUCCESS);                                         \
    }                                                                                  \
  }}
#define FILE_FORMS(verb) {                                                             \
  FILE_FORM(verb, (f, b, n, t, s)),                                                    \
  FILE_FORM(verb##_all, (f, b, n, t, s)),                                              \
  FILE_FORM(verb##_shared, (f, b, n, t, s)),                                           \
  FILE_FORM(verb##_ordered, (f, b, n, t, s)),                                          \
  FILE_FORM(verb##_at, (f, explicit_offset, b, n, t, s)),                              \
  FILE_FORM(verb##_at_all, (f, explicit_offset, b, n, t, s)),                          \
  FILE_FORM(i##verb, (f, b, n, t, &r)),                                                \
  FILE_FORM(i##verb##_all, (f, b, n, t, &r)),                                          \
  FILE_FORM(i##verb##_shared, (f, b, n, t, &r)),                                       \
  FILE_FORM(i##verb##_at, (f, explicit_offset, b, n, t, &r)),                          \
  FILE_FORM(i##verb##_at_all, (f, explicit_offset, b, n, t, &r)),                      \
  FILE_FORM(verb##_all_begin, (f, b, n, t) || MPI_File_##verb##_all_end(f, b, s)),         \
  FILE_FORM(verb##_ordered_begin, (f, b, n, t) || MPI_File_##verb##_ordered_end(f, b, s)), \
  FILE_FORM(verb##_at_all_begin, (f, explicit_offset, b, n, t) || MPI_File_##verb##_at_all_end(f, b, s))}
// clang-format on

inline const std::vector<FileForm> file_writes FILE_FORMS(write);
inline const std::vector<FileForm> file_reads FILE_FORMS(read);

}  // namespace test
