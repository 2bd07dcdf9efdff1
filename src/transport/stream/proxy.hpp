// Between nodes, each has a slot in pinned memory, and the two helper threads carry the data from the one to
// the other as control messages. They make no driver call for that.
#pragma once
#include "transport/control.hpp"
#include "transport/stream/slot.hpp"

namespace ferry::transport {

// The writer's side. It takes that reader's end.
void start_proxy(SlotEndPtr end, int peer, const SlotName& name);
// The reader's side: its end of a slot on this node, or null if there is no room for one.
SlotEndPtr open_through_proxy(int peer, const SlotName& name, gpu::Context& context);
// Instead, for a slot that does not repeat: the data comes as one message on this topic.
inline Topic proxy_topic(const SlotName& name) { return subtopic(name.token, name.reader); }

// Whether any is at work, and whether any of those is no graph's.
bool any_proxies();
bool any_passing_proxies();

}  // namespace ferry::transport
