#include "transport/skip_detector.hpp"

#include "runtime/communicator.hpp"
#include "transport/control.hpp"

namespace ferry::transport {
namespace {

struct SkipQuestion {
  CallId id;
  std::uint64_t is_answer;
};

auto* const skip_detectors =
    new std::unordered_map<Topic, SkipDetector*, std::hash<Topic>, std::equal_to<>,
                           RecyclingAllocator<std::pair<const Topic, SkipDetector*>>>;

bool has_left_behind(const CallId& id) {
  const Communicator* const communicator = Communicator::with_id(id.communicator);
  if (communicator == nullptr) return Communicator::was_freed_lately(id.communicator);
  return communicator->calls() >= id.number && communicator->last_agreeing_call != id.number;
}

}  // namespace

SkipDetector::SkipDetector(const CallId& id) : id_(id) { (*skip_detectors)[id.topic()] = this; }

SkipDetector::~SkipDetector() { skip_detectors->erase(id_.topic()); }

// A word that was sent comes before the answer, so an answer without one settles it.
bool SkipDetector::has_skipped(int peer) {
  wants_polling = true;
  if (answered_ == peer) {
    next_question_ = std::chrono::steady_clock::now();  // the next rank may be of the same mind
    return any_skipped_ = true;
  }
  if (++polls_ % tuning::polls_per_clock_reading != 0) return false;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_question_) return false;
  if (open_call != nullptr) open_call->missing_rank = peer;
  if (std::exchange(next_question_, now + tuning::agreement_patience) != decltype(now){})
    send(nullptr, peer, topics::skipped_agreement, bytes_of(SkipQuestion{id_, 0}));
  return false;
}

void SkipDetector::listen() {
  subscribe(topics::skipped_agreement, [](ControlMessage& message) {
    const auto [id, is_answer] = message.body().get<SkipQuestion>();
    const auto own = skip_detectors->find(id.topic());
    if (own != skip_detectors->end()) {
      if (is_answer != 0) own->second->answered_ = message.peer;
    } else if (is_answer == 0 && has_left_behind(id)) {
      send(nullptr, message.peer, topics::skipped_agreement, bytes_of(SkipQuestion{id, 1}));
    }
  });
}

}  // namespace ferry::transport
