#include "transport/peers.hpp"

#include "support/log.hpp"

namespace ferry::transport {

Peer& peer_of(int rank) {
  static auto* const peers = new std::unordered_map<int, Peer>;
  static std::pair<const int, Peer>* last = nullptr;
  if (last == nullptr || last->first != rank) last = &*peers->try_emplace(rank).first;
  return last->second;
}

gpu::Arena* Peer::reach_pool(const SharedFile::Key& key) {
  if (pool || pool_refusal.lasts() || key.process == 0) return pool.get();
  try {
    pool = std::make_unique<gpu::Arena>(SharedFile(key).map(), false);
  } catch (const Error& error) {
    pool_refusal.begin();
    say_once("peer pool", std::string("cannot map a peer's ") + error.what() +
                              "; messages will take a slower route. Run a node's ranks as one user, in one "
                              "PID or network namespace");
  }
  return pool.get();
}

}  // namespace ferry::transport
