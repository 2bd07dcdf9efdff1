#include "obstacles.hpp"

#include <elf.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <vector>

namespace ferry::command {
namespace {

namespace fs = std::filesystem;

// Texts in the start-up code of Open MPI, of MPICH 4 and of MPICH 3, which outlast `strip`.
constexpr std::array<std::string_view, 3> marks_of_mpi{"ompi_mpi_init: ", "MPII_Init_thread",
                                                       "MPIR_Init_thread"};

template <class T>
T read_record(std::ifstream& file, std::uint64_t offset) {
  T record{};
  file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

bool segment_has_mark(std::ifstream& file, const Elf64_Phdr& segment) {
  constexpr std::uint64_t step_bytes = 1 << 20, overlap_bytes = 64;
  std::vector<char> text(step_bytes + overlap_bytes);
  for (std::uint64_t done = 0; done < segment.p_filesz && file; done += step_bytes) {
    const std::uint64_t bytes = std::min<std::uint64_t>(text.size(), segment.p_filesz - done);
    file.seekg(static_cast<std::streamoff>(segment.p_offset + done));
    file.read(text.data(), static_cast<std::streamsize>(bytes));
    const auto is_there = [&](std::string_view mark) {
      return memmem(text.data(), bytes, mark.data(), mark.size()) != nullptr;
    };
    if (file && std::ranges::any_of(marks_of_mpi, is_there)) return true;
  }
  return false;
}

bool contains_mpi(const fs::path& program) {
  std::error_code unreadable;
  if (!is_regular_file(program, unreadable)) return false;
  if (equivalent(program, "/proc/self/exe", unreadable)) return false;  // which has the marks too
  std::ifstream file(program, std::ios::binary);
  const auto header = read_record<Elf64_Ehdr>(file, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
    return false;
  for (std::uint64_t index = 0; index < header.e_phnum && file; ++index) {
    const auto segment = read_record<Elf64_Phdr>(file, header.e_phoff + index * header.e_phentsize);
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0 && segment_has_mark(file, segment))
      return true;
  }
  return false;
}

// The loader then ignores the paths in LD_PRELOAD.
bool gains_privileges(const fs::path& program) {
  struct stat status {};
  if (stat(program.c_str(), &status) != 0) return false;
  return ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
         ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) ||
         (getuid() != 0 && getxattr(program.c_str(), "security.capability", nullptr, 0) > 0);
}

}  // namespace

std::string why_ferry_cannot_serve(const fs::path& program, const Detected& detected) {
  if (detected.linked && gains_privileges(program)) {
    return program.string() +
           " is set-user-ID, set-group-ID or has capabilities, so Ferry cannot be preloaded and "
           "GPU buffers will not work; link it with Ferry";
  }
  if (!detected.linked && contains_mpi(program)) {
    return program.string() +
           " has its MPI linked statically, so its calls pass Ferry by and GPU buffers will not "
           "work; link it with the shared MPI library";
  }
  return {};
}

}  // namespace ferry::command
