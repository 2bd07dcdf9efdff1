#include "coll/statements.hpp"

namespace ferry::coll {

struct Statements::Heard {
  CallId id;
  RecycledVector<transport::ControlMessage> statements{};
  bool is_stating = false, refused_here = false, refused_there = false;
  std::optional<std::chrono::steady_clock::time_point> in_doubt_since{};
};

namespace {

struct StatementHead {
  enum class Is : std::uint64_t { statement, refusal, hurry };
  CallId id;
  Is is;
};

auto* const statements_heard =
    new std::unordered_map<Topic, Statements::Heard, std::hash<Topic>, std::equal_to<>,
                           RecyclingAllocator<std::pair<const Topic, Statements::Heard>>>;

Statements::Heard& heard_of(const CallId& id) {
  return statements_heard->try_emplace(id.topic(), Statements::Heard{id}).first->second;
}

void send_head(int rank, const CallId& id, StatementHead::Is is, std::span<const std::byte> rest = {}) {
  transport::send_in_parts(nullptr, rank, topics::enqueued_collective, bytes_of(StatementHead{id, is}), rest,
                           false);
}

// A persistent call that has no count of its starts is never enqueued.
bool has_been_made(const Communicator& communicator, const CallId& id) {
  if (communicator.calls() < id.number || communicator.deciding == id.number) return false;
  const auto* const team = static_cast<const Team*>(communicator.team.load());
  if (id.start == 0 || team == nullptr || !team->starts.contains(id.number)) return true;
  const auto starts = team->starts.at(id.number).lock();
  return !starts || *starts >= id.start;
}

// A communicator that this rank does not know has yet to be made, or has been freed. Returns whether all is
// said.
bool refuse_if_due(Statements::Heard& heard) {
  if (heard.is_stating) return false;
  const Communicator* const communicator = Communicator::with_id(heard.id.communicator);
  bool is_over = communicator != nullptr && has_been_made(*communicator, heard.id);
  if (communicator == nullptr) {
    const auto now = std::chrono::steady_clock::now();
    const auto doubted = now - *(heard.in_doubt_since = heard.in_doubt_since.value_or(now));
    heard.refused_here = heard.refused_here || doubted > tuning::enqueued_call_patience;
    is_over = doubted > tuning::refusal_lifetime;
  }
  if (is_over || heard.refused_here) {
    for (const transport::ControlMessage& statement : std::exchange(heard.statements, {}))
      send_head(statement.peer, heard.id, StatementHead::Is::refusal);
  }
  wants_polling = wants_polling || !heard.statements.empty();
  return is_over;
}

}  // namespace

bool Statements::may_be_made(const CallId& id) {
  const auto found = statements_heard->find(id.topic());
  return found == statements_heard->end() || !found->second.refused_here;
}

Statements::Statements(const CallId& id) : id_(id), heard_(heard_of(id)) { heard_.is_stating = true; }

Statements::~Statements() { statements_heard->erase(id_.topic()); }

void Statements::send(int rank, std::span<const std::byte> statement) const {
  send_head(rank, id_, StatementHead::Is::statement, statement);
}

void Statements::hurry(int rank) const { send_head(rank, id_, StatementHead::Is::hurry); }

bool Statements::any_refused() const { return heard_.refused_there; }

std::optional<Reader> Statements::of(int rank) const {
  const auto found = std::ranges::find(heard_.statements, rank, &transport::ControlMessage::peer);
  if (found == heard_.statements.end()) return std::nullopt;
  Reader statement = found->body();
  statement.get<StatementHead>();
  return statement;
}

// No rank refuses itself, so no handler runs meanwhile.
void refuse_ordinary_calls() {
  for (auto next = statements_heard->begin(); next != statements_heard->end();)
    next = refuse_if_due(next->second) ? statements_heard->erase(next) : std::next(next);
}

// A refusal that follows a statement answers one that came too late to matter.
void listen_for_statements() {
  transport::subscribe(topics::enqueued_collective, [](transport::ControlMessage& message) {
    const auto head = message.body().get<StatementHead>();
    if (head.is == StatementHead::Is::refusal && !statements_heard->contains(head.id.topic())) return;
    Statements::Heard& heard = heard_of(head.id);
    if (head.is == StatementHead::Is::hurry) heard.refused_here = true;
    if (head.is == StatementHead::Is::refusal &&
        std::ranges::count(heard.statements, message.peer, &transport::ControlMessage::peer) == 0)
      heard.refused_there = true;
    if (head.is == StatementHead::Is::statement) heard.statements.push_back(std::move(message));
  });
}

}  // namespace ferry::coll
