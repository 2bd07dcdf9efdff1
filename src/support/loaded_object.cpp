#include "support/loaded_object.hpp"

#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>

#include "support/mapping.hpp"

namespace ferry {
namespace {

// DT_GNU_HASH. It sorts the exports by bucket, and marks the last of each.
struct GnuHashTable {
  std::uint32_t bucket_count, first_symbol, filter_words, filter_shift;

  std::span<const std::uint32_t> buckets() const {
    const auto* const filter = reinterpret_cast<const Elf64_Xword*>(this + 1);
    return {reinterpret_cast<const std::uint32_t*>(filter + filter_words), bucket_count};
  }

  // The first symbol of that name's bucket, or 0 if it has none.
  std::uint32_t bucket_of(std::string_view name) const {
    std::uint32_t hash = 5381;
    for (const char c : name) hash = hash * 33 + static_cast<unsigned char>(c);
    return buckets()[hash % bucket_count];
  }

  std::uint32_t end_of_bucket(std::uint32_t symbol) const {
    const std::uint32_t* const hashes = buckets().data() + bucket_count;
    while (hashes[symbol - first_symbol] % 2 == 0) ++symbol;
    return symbol + 1;
  }
};

bool defines_function(const Elf64_Sym& symbol) {
  return symbol.st_shndx != SHN_UNDEF && symbol.st_value != 0 && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
}

}  // namespace

std::vector<LoadedObject> LoadedObject::all() {
  std::vector<LoadedObject> objects;
  const auto add = [](dl_phdr_info* info, std::size_t, void* list) {
    static_cast<std::vector<LoadedObject>*>(list)->emplace_back(info->dlpi_name, info->dlpi_addr,
                                                                std::span(info->dlpi_phdr, info->dlpi_phnum));
    return 0;
  };
  dl_iterate_phdr(add, &objects);
  return objects;
}

const Elf64_Phdr* LoadedObject::segment(Elf64_Word type) const {
  const auto found = std::ranges::find(segments_, type, &Elf64_Phdr::p_type);
  return found == segments_.end() ? nullptr : &*found;
}

std::uint64_t LoadedObject::entry(Elf64_Sxword tag) const {
  const Elf64_Phdr* const dynamic = segment(PT_DYNAMIC);
  if (dynamic == nullptr) return 0;
  const auto* each = reinterpret_cast<const Elf64_Dyn*>(pointer_to(base_ + dynamic->p_vaddr));
  while (each->d_tag != DT_NULL && each->d_tag != tag) ++each;
  return each->d_tag == tag ? each->d_un.d_val : 0;
}

// Some loaders have added the base already.
template <class T>
const T* LoadedObject::table(Elf64_Sxword tag) const {
  const Address address = entry(tag);
  return reinterpret_cast<const T*>(pointer_to(address < base_ ? base_ + address : address));
}

bool LoadedObject::holds(const void* address) const {
  return std::ranges::any_of(segments_, [&](const Elf64_Phdr& each) {
    return each.p_type == PT_LOAD && address_of(address) - base_ - each.p_vaddr < each.p_memsz;
  });
}

std::span<const Elf64_Sym> LoadedObject::exports(std::string_view name) const {
  const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
  // The second word of the older table counts the symbols.
  if (entry(DT_GNU_HASH) == 0) return {symbols, entry(DT_HASH) == 0 ? 0 : table<Elf64_Word>(DT_HASH)[1]};
  const GnuHashTable& hashed = *table<GnuHashTable>(DT_GNU_HASH);
  if (hashed.bucket_count == 0) return {};
  const std::uint32_t last = name.empty() ? std::ranges::max(hashed.buckets()) : hashed.bucket_of(name);
  if (last == 0) return {};
  return {symbols + (name.empty() ? hashed.first_symbol : last), symbols + hashed.end_of_bucket(last)};
}

void* LoadedObject::definition_of(std::string_view symbol) const {
  const auto* const names = table<char>(DT_STRTAB);
  for (const Elf64_Sym& each : exports(symbol)) {
    if (defines_function(each) && names + each.st_name == symbol) return pointer_to(base_ + each.st_value);
  }
  return nullptr;
}

std::vector<std::string> LoadedObject::definitions_starting_with(std::string_view prefix) const {
  std::vector<std::string> found;
  const auto* const names = table<char>(DT_STRTAB);
  for (const Elf64_Sym& each : exports()) {
    const std::string_view name = names + each.st_name;
    if (defines_function(each) && name.starts_with(prefix)) found.emplace_back(name);
  }
  return found;
}

std::vector<Slot> LoadedObject::slots_starting_with(std::string_view prefix) const {
  std::vector<Slot> slots;
  const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
  const auto* const names = table<char>(DT_STRTAB);
  for (const auto& [start, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
    for (const Elf64_Rela& each : std::span(table<Elf64_Rela>(start), entry(bytes) / sizeof(Elf64_Rela))) {
      if (each.r_addend != 0 || each.r_offset % sizeof(Address) != 0) continue;
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(each.r_info)];
      const char* const name = names + symbol.st_name;  // measuring each would take most of the time
      if (*name == prefix.front() && std::strncmp(name, prefix.data(), prefix.size()) == 0)
        slots.push_back({name, base_ + each.r_offset, ELF64_ST_BIND(symbol.st_info) == STB_WEAK});
    }
  }
  return slots;
}

void LoadedObject::fill(const Slot& slot, void* function) const {
  write(slot.at, address_of(function), slot.symbol);
}

// The loader adds the base to a symbol's value, modulo 2^64, so the function may lie anywhere.
void LoadedObject::redefine(std::string_view symbol, void* function) const {
  const auto* const names = table<char>(DT_STRTAB);
  for (const Elf64_Sym& each : exports(symbol)) {
    if (defines_function(each) && names + each.st_name == symbol)
      write(address_of(&each.st_value), address_of(function) - base_, symbol);
  }
}

// The loader passes over a symbol whose value is 0.
void LoadedObject::withdraw(std::string_view symbol) const { redefine(symbol, pointer_to(base_)); }

int LoadedObject::protection_of(Address page) const {
  const Address from = page - base_;
  const Address to = from + page_bytes();
  int protection = PROT_READ;
  for (const Elf64_Phdr& each : segments_) {
    const Address end = each.p_vaddr + each.p_memsz;
    if (to <= each.p_vaddr || from >= end) continue;
    if (each.p_type == PT_GNU_RELRO && to <= end) return PROT_READ;
    if (each.p_type == PT_LOAD && (each.p_flags & PF_W) != 0) protection |= PROT_WRITE;
    if (each.p_type == PT_LOAD && (each.p_flags & PF_X) != 0) protection |= PROT_EXEC;
  }
  return protection;
}

// Other threads may be reading the word, or running code in its page.
void LoadedObject::write(Address at, Address value, std::string_view symbol) const {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const std::atomic_ref word(*reinterpret_cast<Address*>(pointer_to(at)));
  if (word.load() == value) return;
  const Address page = at - at % page_bytes();
  const int protection = protection_of(page);
  const bool read_only = (protection & PROT_WRITE) == 0;
  if (read_only && mprotect(pointer_to(page), page_bytes(), protection | PROT_WRITE) != 0)
    throw Error(Fault::resource, "cannot redirect " + std::string(symbol) + " in " + path_);
  word.store(value);
  if (read_only) mprotect(pointer_to(page), page_bytes(), protection);
}

}  // namespace ferry
