#pragma once
#include <filesystem>
#include <string>

namespace ferry::tune {

// Why `file` cannot be written; empty if it can. It leaves nothing behind.
std::string why_not_writable(const std::filesystem::path& file);

// A reader sees the old contents or all of the new, even if the machine fails. It returns why it could not,
// or nothing.
std::string replace_file(const std::filesystem::path& file, const std::string& contents);

}  // namespace ferry::tune
