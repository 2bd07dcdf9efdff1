#include "support/descriptor_server.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <system_error>
#include <thread>

#include "support/error.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "support/tuning.hpp"

namespace ferry {
namespace {

struct DescriptorRequest {
  std::uint64_t token, offset;
};

struct DescriptorSources {
  std::mutex mutex;
  std::map<std::uint64_t, DescriptorOffer::Source> by_token;
};

DescriptorSources& descriptor_sources() {
  static auto* const sources = new DescriptorSources;
  return *sources;
}

template <class Call>
auto checked(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  if (result < 0)
    throw Error(Fault::resource, "passing a descriptor failed: " + std::generic_category().message(errno));
  return result;
}

Descriptor new_socket() {
  return Descriptor(checked([] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }));
}

void limit_waits(const Descriptor& link) {
  const timeval limit{tuning::descriptor_patience.count(), 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    checked([&] { return setsockopt(link.get(), SOL_SOCKET, option, &limit, sizeof limit); });
}

// `call` is bind or connect.
void name_server(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& link, std::uint32_t server) {
  sockaddr_un address{AF_UNIX, {}};
  const char* const end = fmt::format_to(&address.sun_path[1], "ferry-{:08x}", server);
  const auto length = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  checked([&] { return call(link.get(), reinterpret_cast<const sockaddr*>(&address), length); });
}

void check_user(const Descriptor& link) {
  ucred peer{};
  socklen_t length = sizeof peer;
  checked([&] { return getsockopt(link.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length); });
  if (peer.uid != geteuid()) throw Error(Fault::resource, "a descriptor's owner is another user");
}

// A size, with room for a descriptor.
struct DescriptorReply : Immovable {
  std::uint64_t bytes = 0;
  iovec body{&bytes, sizeof bytes};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{nullptr, 0, &body, 1, control.data(), control.size(), 0};
};

void answer_request(const Descriptor& link) {
  check_user(link);
  limit_waits(link);
  DescriptorRequest request{};
  if (checked([&] { return recv(link.get(), &request, sizeof request, 0); }) != sizeof request) return;
  std::unique_lock lock(descriptor_sources().mutex);
  const DescriptorOffer::Source source = descriptor_sources().by_token.at(request.token);
  lock.unlock();
  const SizedDescriptor given = source(request.offset);
  const int number = given.descriptor->get();
  DescriptorReply reply;
  reply.bytes = given.bytes;
  auto* const header = reinterpret_cast<cmsghdr*>(reply.control.data());
  header->cmsg_len = CMSG_LEN(sizeof number);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  checked([&] { return sendmsg(link.get(), &reply.message, MSG_NOSIGNAL); });
}

// A refusal is a link that closes without an answer. The nap is for a process that is out of descriptors.
[[noreturn]] void serve_descriptors(const Descriptor& listener) {
  pthread_setname_np(pthread_self(), "ferry-files");
  for (;;) {
    try {
      answer_request(
          Descriptor(checked([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); })));
    } catch (const std::exception&) {
      std::this_thread::sleep_for(tuning::resource_backoff.shortest);
    }
  }
}

std::uint32_t start_descriptor_server() try {
  if (!settings().helper_thread) return 0;
  const std::uint32_t server = std::random_device()() | 1U;
  Descriptor listener = new_socket();
  name_server(bind, listener, server);
  checked([&] { return listen(listener.get(), SOMAXCONN); });
  const SignalsBlocked blocked;
  std::thread([listener = std::move(listener)] { serve_descriptors(listener); }).detach();
  return server;
} catch (const std::runtime_error&) {
  return 0;
}

}  // namespace

std::uint32_t descriptor_server() {
  static const std::uint32_t server = start_descriptor_server();
  return server;
}

DescriptorOffer::DescriptorOffer(std::uint64_t token, Source source) : token_(token) {
  const std::lock_guard lock(descriptor_sources().mutex);
  descriptor_sources().by_token[token] = std::move(source);
}

DescriptorOffer::~DescriptorOffer() {
  const std::lock_guard lock(descriptor_sources().mutex);
  descriptor_sources().by_token.erase(token_);
}

SizedDescriptor fetch_descriptor(std::uint32_t server, std::uint64_t token, std::uint64_t offset) {
  const Descriptor link = new_socket();
  limit_waits(link);
  name_server(connect, link, server);
  check_user(link);
  const DescriptorRequest request{token, offset};
  checked([&] { return send(link.get(), &request, sizeof request, MSG_NOSIGNAL); });
  DescriptorReply reply;
  checked([&] { return recvmsg(link.get(), &reply.message, MSG_CMSG_CLOEXEC); });
  const cmsghdr* const header = CMSG_FIRSTHDR(&reply.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS)
    throw Error(Fault::resource, "a descriptor's owner did not pass it");
  int number = -1;
  std::memcpy(&number, CMSG_DATA(header), sizeof number);
  return {std::make_shared<Descriptor>(number), reply.bytes};
}

}  // namespace ferry
