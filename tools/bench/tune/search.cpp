#include "search.hpp"

#include <array>

#include "choice.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"
#include "support/tuning.hpp"

namespace ferry::tune {
namespace {

using bench::Operation;

constexpr std::size_t never = GiB;

std::vector<Traffic> operator+(std::vector<Traffic> some, const std::vector<Traffic>& more) {
  some.insert(some.end(), more.begin(), more.end());
  return some;
}

// A setting, and what is set beside it while it is measured, so that no other route comes between.
struct Knob {
  std::string name;
  std::vector<Traffic> traffic;
  Values beside{};
};

class Search {
 public:
  Search(const Plan& plan, Timer& timer, Values& values) : plan_(plan), timer_(timer), values_(values) {}

  void run() {
    settle_chunks();
    settle_native();
    settle_ipc();
    settle_eager_limit();
    settle_collectives();
  }

 private:
  std::vector<std::size_t> sizes(std::size_t least, std::size_t most, std::size_t factor) const {
    std::vector<std::size_t> all;
    for (std::size_t size = least; size <= std::min(most, plan_.most_bytes); size *= factor)
      all.push_back(size);
    return all;
  }

  std::vector<Pair> pairs(std::initializer_list<PairKind> kinds) const {
    std::vector<Pair> some = plan_.topology.pairs;
    std::erase_if(some, [&](const Pair& pair) { return std::ranges::count(kinds, pair.kind) == 0; });
    return some;
  }

  // Gives each traffic's timings under `choices` to `note`. False if that was not done, or told nothing.
  template <class Note>
  bool measure(const Knob& knob, const std::vector<std::string>& choices, const Note& note) {
    std::vector<Alternative> alternatives;
    for (const std::string& choice : choices) {
      Values values = knob.beside;
      values[knob.name] = choice;
      values.insert(values_.begin(), values_.end());
      alternatives.emplace_back(std::move(values));
    }
    for (const Traffic& traffic : knob.traffic) {
      if (!plan_.begin(knob.name)) return false;
      if (timer_.can_run(traffic)) note(traffic, timer_.compare(traffic, alternatives));
    }
    return !knob.traffic.empty();
  }

  // The first of `choices` is the usual one. With `keeps_pairs_quick`, none replaces it that slows any pair's
  // traffic by more than `most_loss`.
  void choose(const Knob& knob, const std::vector<std::string>& choices, bool keeps_pairs_quick = false) {
    std::vector<double> costs(choices.size());
    int samples = 0;
    const auto note = [&](const Traffic& traffic, const std::vector<Timing>& timings) {
      for (std::size_t i = 0; i < costs.size(); ++i)
        costs[i] += keeps_pairs_quick && traffic.pair
                        ? bounded_cost(timings[i].microseconds, timings[0].microseconds)
                        : std::log(timings[i].microseconds);
      ++samples;
    };
    if (measure(knob, choices, note)) values_[knob.name] = choices[best_alternative(costs, samples)];
  }

  // Where both sides take the same route, the threshold has no say. `lowest` gives the upper side to all.
  std::size_t threshold(const Knob& knob, std::size_t lowest, std::size_t usual) {
    std::map<std::size_t, Sides> costs;
    const auto note = [&](const Traffic& traffic, const std::vector<Timing>& timings) {
      Sides& sides = costs[traffic.bytes];
      if (timings[0].routes == timings[1].routes) return;
      sides = {sides.below + std::log(timings[0].microseconds),
               sides.above + std::log(timings[1].microseconds), sides.samples + 1};
    };
    if (!measure(knob, {size_text(never), size_text(lowest)}, note) || costs.empty()) return usual;
    // Nothing is known of larger sizes, which the upper side is made for.
    return best_threshold(costs, usual, std::max(usual, 2 * costs.rbegin()->first));
  }

  void settle_threshold(const Knob& knob, std::size_t lowest) {
    const std::size_t usual = parse_size(values_.at(knob.name)).value_or(0);
    values_[knob.name] = size_text(std::max(lowest, threshold(knob, lowest, usual)));
  }

  // A limit is the largest size of the lower side. The knob's sizes must double.
  void settle_limit(const Knob& knob, std::size_t lowest) {
    const std::size_t usual = parse_size(values_.at(knob.name)).value_or(0);
    values_[knob.name] = size_text(std::max(lowest, threshold(knob, lowest, 2 * usual) / 2));
  }

  void settle_chunks() {
    choose({"FERRY_CHUNK_SIZE",
            pair_traffic(plan_.topology.pairs, sizes(4 * MiB, 16 * MiB, 4)),
            {{"FERRY_ROUTES", "self,shared"}, {"FERRY_NATIVE", "off"}}},
           {values_.at("FERRY_CHUNK_SIZE"), "256 KiB", "1 MiB", "8 MiB"});
  }

  void settle_native() {
    if (plan_.native.empty()) return;
    const std::vector<Pair> remote = pairs({PairKind::other_node});
    values_["FERRY_NATIVE"] = plan_.native;
    // Its default is 0, which stands for one of these two.
    const std::size_t usual = plan_.has_gdrcopy ? 1 : Settings().eager_limit + 1;
    const Knob smallest{"FERRY_NATIVE_THRESHOLD", pair_traffic(remote, sizes(16, 256 * KiB, 4))};
    if (const std::size_t found = threshold(smallest, 1, usual); found != usual)
      values_[smallest.name] = size_text(std::max<std::size_t>(1, found));
    choose({"FERRY_NATIVE",
            pair_traffic(remote, sizes(16 * KiB, 16 * MiB, 4)) +
                collective_traffic(sizes(256 * KiB, 4 * MiB, 16)),
            {{"FERRY_NCCL", "off"}}},
           {plan_.native, "off"}, true);
  }

  void settle_ipc() {
    const std::vector<Pair> concurrent =
        pairs({PairKind::same_gpu, PairKind::peer_gpus, PairKind::no_peer_access});
    const std::vector<Pair> taking_turns = pairs({PairKind::taking_turns});
    const Values beside{{"FERRY_ROUTES", "self,ipc,shared"}};
    settle_threshold({"FERRY_IPC_THRESHOLD", pair_traffic(concurrent, sizes(16 * KiB, 16 * MiB, 4)), beside},
                     0);
    settle_threshold(
        {"FERRY_IPC_THRESHOLD_SAME_GPU", pair_traffic(taking_turns, sizes(16 * KiB, 16 * MiB, 2)), beside},
        0);
    settle_limit(
        {"FERRY_MAILBOX_LIMIT", pair_traffic(concurrent, sizes(16 * KiB, Settings().mailbox_limit, 2))}, 0);
  }

  // It is never lowered: ranks that all send before they receive count on short messages being buffered, and
  // would hang. For the same reason FERRY_ROUTES keeps `mailbox`, without which they have no slots.
  void settle_eager_limit() {
    const std::size_t usual = Settings().eager_limit;
    settle_limit({"FERRY_EAGER_LIMIT", pair_traffic(plan_.topology.pairs, sizes(2 * usual, 256 * KiB, 2))},
                 usual);
  }

  // Across nodes, Ferry multiplies the first threshold.
  void settle_collectives() {
    const std::size_t factor = plan_.topology.nodes > 1 ? tuning::threshold_factor_across_nodes : 1;
    const Knob on_gpu{
        "FERRY_COLLECTIVE_THRESHOLD", collective_traffic(sizes(512, 512 * KiB, 4)), {{"FERRY_NCCL", "off"}}};
    const std::size_t usual = factor * parse_size(values_.at(on_gpu.name)).value_or(0);
    const std::size_t found = threshold(on_gpu, 1, usual);
    // Below the sizes that were tried, the agreement that this takes would slow calls on host memory.
    values_[on_gpu.name] = size_text((found == 0 ? 512 : found) / factor);

    // Left to itself, Ferry gives NCCL no GPU that ranks share.
    if (plan_.topology.has(PairKind::taking_turns) || plan_.topology.has(PairKind::same_gpu)) return;
    Knob nccl{"FERRY_NCCL_THRESHOLD", collective_traffic(sizes(16 * KiB, 16 * MiB, 4))};
    std::erase_if(nccl.traffic, [](const Traffic& traffic) {
      constexpr std::array not_nccls{Operation::gather, Operation::scatter, Operation::alltoall};
      return std::ranges::count(not_nccls, traffic.operation) > 0;
    });
    settle_threshold(nccl, 0);
  }

  const Plan& plan_;
  Timer& timer_;
  Values& values_;
};

}  // namespace

Values default_values() {
  Values values;
  for (const SettingText& setting : describe_settings({})) {
    if (setting.tunable && setting.name != "FERRY_NCCL") values[setting.name] = setting.default_value;
  }
  return values;
}

void search(const Plan& plan, Timer& timer, Values& values) { Search(plan, timer, values).run(); }

std::vector<Traffic> pair_traffic(const std::vector<Pair>& pairs, const std::vector<std::size_t>& sizes) {
  std::vector<Traffic> all;
  for (const Pair& pair : pairs) {
    for (const Operation operation : {Operation::ping_pong, Operation::step}) {
      for (const std::size_t bytes : sizes) all.push_back({operation, pair, bytes});
    }
  }
  return all;
}

std::vector<Traffic> collective_traffic(const std::vector<std::size_t>& sizes) {
  std::vector<Traffic> all;
  for (const bench::Test& test : bench::all_tests()) {
    if (test.family != bench::Family::collective) continue;
    for (const std::size_t bytes : sizes) all.push_back({test.operation, std::nullopt, bytes});
  }
  return all;
}

}  // namespace ferry::tune
