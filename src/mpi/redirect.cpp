#include "mpi/redirect.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <vector>

#include "support/log.hpp"
#include "support/numbers.hpp"
#include "support/text.hpp"

namespace ferry::mpi {
namespace {

// A place that the loader fills with the address of PMPI_`name`.
struct Slot {
  std::string name;
  Address at;
};

// The program, or one of its libraries.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : path_(info.dlpi_name), base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  bool holds(Address address) const {
    return std::ranges::any_of(segments_, [&](const Elf64_Phdr& segment) {
      return segment.p_type == PT_LOAD && address - base_ - segment.p_vaddr < segment.p_memsz;
    });
  }

  // Null unless the definition is this object's own.
  void* definition_of(const std::string& symbol) const {
    void* const handle = dlopen(path_.empty() ? nullptr : path_.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) return nullptr;
    void* const found = dlsym(handle, symbol.c_str());
    dlclose(handle);
    return holds(address_of(found)) ? found : nullptr;
  }

  std::vector<Slot> pmpi_imports() const {
    std::vector<Slot> slots;
    const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
    for (const auto& [start, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
      for (const Elf64_Rela& each : std::span(table<Elf64_Rela>(start), entry(bytes) / sizeof(Elf64_Rela))) {
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(each.r_info)];
        if (symbol.st_name == 0 || symbol.st_shndx != SHN_UNDEF || each.r_addend != 0) continue;
        const std::string_view name = table<char>(DT_STRTAB) + symbol.st_name;
        if (name.starts_with("PMPI_") || name.starts_with("PMPIX_"))
          slots.push_back({std::string(name.substr(1)), base_ + each.r_offset});
      }
    }
    return slots;
  }

  void fill(const Slot& slot, void* function) const {
    const auto page_bytes = static_cast<Address>(getpagesize());
    const Address page = slot.at / page_bytes * page_bytes;
    const Elf64_Phdr* const sealed = segment(PT_GNU_RELRO);
    const bool read_only = sealed != nullptr && slot.at >= base_ + sealed->p_vaddr &&
                           page + page_bytes <= base_ + sealed->p_vaddr + sealed->p_memsz;
    if (read_only && mprotect(pointer_to(page), page_bytes, PROT_READ | PROT_WRITE) != 0)
      throw Error(Fault::resource, "cannot take over the MPI calls of " + path_);
    *reinterpret_cast<void**>(pointer_to(slot.at)) = function;
    if (read_only) mprotect(pointer_to(page), page_bytes, PROT_READ);
  }

 private:
  const Elf64_Phdr* segment(Elf64_Word type) const {
    const auto found = std::ranges::find(segments_, type, &Elf64_Phdr::p_type);
    return found == segments_.end() ? nullptr : &*found;
  }

  // 0 if the dynamic section has none.
  std::uint64_t entry(Elf64_Sxword tag) const {
    const Elf64_Phdr* const dynamic = segment(PT_DYNAMIC);
    if (dynamic == nullptr) return 0;
    const auto* each = reinterpret_cast<const Elf64_Dyn*>(pointer_to(base_ + dynamic->p_vaddr));
    while (each->d_tag != DT_NULL && each->d_tag != tag) ++each;
    return each->d_tag == tag ? each->d_un.d_val : 0;
  }

  // Some loaders have added the base already.
  template <class T>
  const T* table(Elf64_Sxword tag) const {
    const Address address = entry(tag);
    return reinterpret_cast<const T*>(pointer_to(address < base_ ? base_ + address : address));
  }

  std::string path_;
  Address base_;
  std::span<const Elf64_Phdr> segments_;
};

std::vector<LoadedObject> loaded_objects() {
  std::vector<LoadedObject> objects;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* list) {
        static_cast<std::vector<LoadedObject>*>(list)->emplace_back(*info);
        return 0;
      },
      &objects);
  return objects;
}

// The host MPI's own plug-ins call PMPI names too, but offer no MPI call in C or Fortran.
bool is_layer_above(const LoadedObject& object, const std::vector<Slot>& imports) {
  return std::ranges::any_of(
             imports,
             [&](const Slot& slot) {
               const std::string fortran = normalized(slot.name);
               return std::ranges::any_of(
                   std::array{slot.name, fortran + "_", fortran + "_f08_"},
                   [&](const std::string& name) { return object.definition_of(name) != nullptr; });
             }) &&
         object.definition_of("PMPI_Init") == nullptr;
}

[[gnu::constructor]] void redirect_on_loading() { redirect_layers_above(); }

}  // namespace

void redirect_layers_above() noexcept {
  try {
    const std::vector<LoadedObject> objects = loaded_objects();
    const auto ferry = std::ranges::find_if(objects, [](const LoadedObject& object) {
      return object.holds(reinterpret_cast<Address>(&loaded_objects));
    });
    for (const LoadedObject& object : objects) {
      const std::vector<Slot> imports = &object == &*ferry ? std::vector<Slot>() : object.pmpi_imports();
      if (!is_layer_above(object, imports)) continue;
      for (const Slot& slot : imports) {
        if (void* const own = ferry->definition_of(slot.name)) object.fill(slot, own);
      }
    }
  } catch (const std::exception& error) {
    say(std::string(error.what()) + "; GPU buffers will not work through it");
  }
}

}  // namespace ferry::mpi
