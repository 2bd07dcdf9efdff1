#pragma once
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "support/descriptor_server.hpp"
#include "support/mapping.hpp"

namespace ferry {

// Memory that another process of the same user can map. It has no name in any file system, so
// it goes when the last process that uses it does, however that process ends.
class SharedFile : Immovable {
 public:
  // How another process finds it. A `process` of 0 means that there is none.
  struct Key {
    std::int32_t process = 0;
    std::int32_t descriptor = 0;
    std::uint32_t inode = 0;   // its low half
    std::uint32_t server = 0;  // which passes the descriptor to those who cannot open it in /proc
  };

  // Both throw if the system refuses.
  SharedFile(const std::string& label, std::size_t bytes);
  explicit SharedFile(const Key& key);

  Key key() const;
  Mapping map() const { return Mapping(bytes_, descriptor()); }
  int descriptor() const { return descriptor_->get(); }
  std::size_t bytes() const { return bytes_; }

 private:
  explicit SharedFile(SharedDescriptor descriptor);
  SharedDescriptor descriptor_;
  std::optional<DescriptorOffer> offer_;
  std::size_t bytes_ = 0;
};

}  // namespace ferry
