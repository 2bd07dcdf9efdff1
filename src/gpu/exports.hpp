// This process's device memory, as others get to know it.
#pragma once
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "gpu/device.hpp"
#include "support/backoff.hpp"

namespace ferry::gpu {

// An allocation, or some neighbouring parts of virtual memory, as its owner describes it to a peer.
struct Export {
  std::uint64_t id = 0;
  Address start = 0;
  std::uint64_t bytes = 0;
  ExportKind kind = ExportKind::none;
  std::uint32_t server = 0;  // has its descriptors, under the token
  IpcHandle handle{};

  // Small numbers are shared files'.
  std::uint64_t token() const { return id | std::uint64_t{1} << 63U; }
};

// What this process has offered, and to whom.
class Exports {
 public:
  struct Freed {
    int peer;
    std::uint64_t id;
  };

  // How it can be offered now. A reservation may have holes, so `used` is an address that the buffer uses.
  ExportKind kind_of(const Memory& memory, Address used);
  // A peer could not map what descriptors name, so none are offered for a while.
  void note_refusal() { refusal_.begin(); }

  // Of virtual memory, it offers the parts that the range touches. Throws if the driver refuses.
  const Export& offer(const Memory& memory, Address from, Address to, int peer);
  // Forgets what the application has freed, and old ranges of virtual memory if there are many. Its memory
  // stays taken until each of the peers returned here closes its mapping.
  std::vector<Freed> collect_freed();
  bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    Export description;
    std::vector<MappedPart> parts;
    std::set<int> peers;
    std::uint64_t last_offer = 0;
    const Context* context = nullptr;  // in which the descriptors are made
    std::optional<DescriptorOffer> descriptors;
  };
  Entry& allocation_entry(const Memory& memory);
  Entry& parts_entry(const Memory& memory, Address from, Address to);

  std::map<std::uint64_t, Entry> entries_;
  std::uint64_t offers_ = 0;
  Backoff refusal_{tuning::mapping_backoff};
};

}  // namespace ferry::gpu
