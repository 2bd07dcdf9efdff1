#include "support/loaded_object.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace ferry {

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

void* LoadedObject::definition_of(const std::string& symbol) const {
  void* const handle = dlopen(path_.empty() ? nullptr : path_.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* const found = dlsym(handle, symbol.c_str());
  dlclose(handle);
  return holds(found) ? found : nullptr;
}

std::vector<Slot> LoadedObject::slots_starting_with(std::string_view prefix) const {
  std::vector<Slot> slots;
  const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
  const auto* const names = table<char>(DT_STRTAB);
  for (const auto& [start, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
    for (const Elf64_Rela& each : std::span(table<Elf64_Rela>(start), entry(bytes) / sizeof(Elf64_Rela))) {
      if (each.r_addend != 0) continue;
      const std::string_view name = names + symbols[ELF64_R_SYM(each.r_info)].st_name;
      if (name.starts_with(prefix)) slots.push_back({std::string(name), base_ + each.r_offset});
    }
  }
  return slots;
}

void LoadedObject::fill(const Slot& slot, void* function) const {
  const auto page_bytes = static_cast<Address>(getpagesize());
  const Address page = slot.at / page_bytes * page_bytes;
  const Elf64_Phdr* const sealed = segment(PT_GNU_RELRO);
  const bool read_only = sealed != nullptr && slot.at >= base_ + sealed->p_vaddr &&
                         page + page_bytes <= base_ + sealed->p_vaddr + sealed->p_memsz;
  if (read_only && mprotect(pointer_to(page), page_bytes, PROT_READ | PROT_WRITE) != 0)
    throw Error(Fault::resource, "cannot redirect " + slot.symbol + " in " + path_);
  *reinterpret_cast<void**>(pointer_to(slot.at)) = function;
  if (read_only) mprotect(pointer_to(page), page_bytes, PROT_READ);
}

}  // namespace ferry
