#include "replacement.hpp"

#include <unistd.h>

#include <cstdio>
#include <memory>

namespace ferry::tune {
namespace {

namespace fs = std::filesystem;

// Beside the file, since a rename cannot cross file systems.
fs::path draft_of(const fs::path& file) { return file.string() + "." + std::to_string(getpid()) + ".new"; }

// What a link leads to, which is to be replaced in its place.
fs::path resolved(const fs::path& file) {
  std::error_code missing;
  const fs::path target = canonical(file, missing);
  return missing ? file : target;
}

bool write_new(const fs::path& file, const std::string& contents) {
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(file.c_str(), "wx"), std::fclose);
  return stream && std::fputs(contents.c_str(), stream.get()) >= 0 && std::fflush(stream.get()) == 0 &&
         fsync(fileno(stream.get())) == 0;
}

std::string failure_to_write(const fs::path& file) {
  return "cannot write " + file.string() + ": " + std::generic_category().message(errno);
}

}  // namespace

std::string why_not_writable(const fs::path& file) {
  std::error_code missing;
  if (file.filename().empty() || (exists(file, missing) && !is_regular_file(file, missing)))
    return "cannot write '" + file.string() + "': it is not the name of a plain file";
  const fs::path draft = draft_of(resolved(file));
  std::string why = write_new(draft, "") ? "" : failure_to_write(file);
  fs::remove(draft, missing);
  return why;
}

std::string replace_file(const fs::path& file, const std::string& contents) {
  const fs::path target = resolved(file), draft = draft_of(target);
  if (write_new(draft, contents) && std::rename(draft.c_str(), target.c_str()) == 0) return {};
  std::string why = failure_to_write(file);
  std::error_code missing;
  fs::remove(draft, missing);
  return why;
}

}  // namespace ferry::tune
