#pragma once
#include <elf.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/numbers.hpp"

namespace ferry {

// A place that the loader fills with a symbol's address.
struct Slot {
  std::string symbol;
  Address at;
};

// The program, or one of its libraries.
class LoadedObject {
 public:
  static std::vector<LoadedObject> all();
  LoadedObject(std::string path, Address base, std::span<const Elf64_Phdr> segments)
      : path_(std::move(path)), base_(base), segments_(segments) {}

  const std::string& path() const { return path_; }
  bool holds(const void* address) const;
  // Null unless the definition is this object's own.
  void* definition_of(const std::string& symbol) const;
  std::vector<Slot> slots_starting_with(std::string_view prefix) const;
  // Throws if the system refuses.
  void fill(const Slot& slot, void* function) const;

 private:
  const Elf64_Phdr* segment(Elf64_Word type) const;
  // 0 if the dynamic section has none.
  std::uint64_t entry(Elf64_Sxword tag) const;
  template <class T>
  const T* table(Elf64_Sxword tag) const;

  std::string path_;
  Address base_;
  std::span<const Elf64_Phdr> segments_;
};

}  // namespace ferry
