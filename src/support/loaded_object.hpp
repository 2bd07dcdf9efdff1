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
  bool weak;  // it may stay null

  void* content() const { return *reinterpret_cast<void**>(pointer_to(at)); }
};

// The program, or one of its libraries. Nothing here calls the loader, so it may be used while that
// initialises a library.
class LoadedObject {
 public:
  // In the order of loading.
  static std::vector<LoadedObject> all();
  LoadedObject(std::string path, Address base, std::span<const Elf64_Phdr> segments)
      : path_(std::move(path)), base_(base), segments_(segments) {}

  const std::string& path() const { return path_; }
  bool holds(const void* address) const;
  // Null unless this object exports such a function.
  void* definition_of(std::string_view symbol) const;
  std::vector<std::string> definitions_starting_with(std::string_view prefix) const;
  std::vector<Slot> slots_starting_with(std::string_view prefix) const;

  // These throw if the system refuses.
  void fill(const Slot& slot, void* function) const;
  // From now on the loader gives `function` to whoever finds `symbol` here. Filled slots stay as they are.
  void redefine(std::string_view symbol, void* function) const;
  // From now on the loader does not find it here.
  void withdraw(std::string_view symbol) const;

 private:
  const Elf64_Phdr* segment(Elf64_Word type) const;
  // 0 if the dynamic section has none.
  std::uint64_t entry(Elf64_Sxword tag) const;
  template <class T>
  const T* table(Elf64_Sxword tag) const;
  // The part of the symbol table that would hold an export of that name or, without one, any export.
  std::span<const Elf64_Sym> exports(std::string_view name = {}) const;
  int protection_of(Address page) const;
  void write(Address at, Address value, std::string_view symbol) const;

  std::string path_;
  Address base_;
  std::span<const Elf64_Phdr> segments_;
};

}  // namespace ferry
