// Passes file descriptors to other processes of the same user, over a socket that has no file. It needs only
// a common network namespace. All here is safe in any thread.
#pragma once
#include <cstdint>
#include <functional>

#include "support/descriptor.hpp"
#include "support/immovable.hpp"

namespace ferry {

// The number by which others find this process's server, whose thread the first call starts. 0 if there is
// none.
std::uint32_t descriptor_server();

// A descriptor, and the size of what it names.
struct SizedDescriptor {
  SharedDescriptor descriptor;
  std::uint64_t bytes = 0;
};

// While it lives, the server answers requests for its token.
class DescriptorOffer : Immovable {
 public:
  // It runs on the server's thread, maybe just after the offer has ended, and may throw.
  using Source = std::function<SizedDescriptor(std::uint64_t offset)>;

  DescriptorOffer(std::uint64_t token, Source source);
  ~DescriptorOffer();

 private:
  std::uint64_t token_;
};

// Throws if the server refuses, or does not answer within seconds.
SizedDescriptor fetch_descriptor(std::uint32_t server, std::uint64_t token, std::uint64_t offset = 0);

}  // namespace ferry
