#include "team/node_reduction.hpp"

#include <algorithm>

#include "gpu/context.hpp"

namespace ferry::team {
namespace {

// Where a worker's share begins. Shares are whole packs of any element.
std::size_t start_of_share(std::size_t count, std::size_t worker, std::size_t workers) {
  return std::min(count, round_up(divide_up(count, workers), gpu::pack_bytes) * worker);
}

// A caption gives the elements that the buffer holds.
void add_member(const Sight& sight, const Contribution& own, gpu::Member& member) {
  const layout::Buffer& buffer = sight.mapped.buffer;
  const auto [is_output, first, end] = sight.caption;
  const std::size_t padding = own.count * own.element_bytes - own.input.layout().span();
  if (buffer.runs().size() != 1 || first >= end || end > own.count ||
      (is_output == 0 && end - first != own.count) ||
      buffer.layout().span() + padding != (end - first) * own.element_bytes) {
    throw Error(Fault::truncated, "the ranks of a reduction passed different counts or types");
  }
  const Address start = displaced(buffer.runs().front().base, buffer.layout().low());
  if (is_output == 0) {
    member.input = start;
  } else {
    member = {member.input, start - first * own.element_bytes, first, end};
  }
}

void launch_reduction(Effort& effort, const Seating& seating, const Contribution& own,
                      const std::vector<Sight>& sights, gpu::Completion& completion) {
  const std::vector<std::size_t>& workers = seating.workers();
  const auto place = narrow<std::size_t>(std::ranges::find(workers, effort.team().seat()) - workers.begin());
  gpu::ReduceJob job{};
  job.first = start_of_share(own.count, place, workers.size());
  job.end = start_of_share(own.count, place + 1, workers.size());
  job.element_bytes = narrow<std::uint32_t>(own.element_bytes);
  job.member_count = narrow<std::uint32_t>(effort.team().mates().size());
  job.arithmetic = own.arithmetic;
  job.fold = own.fold;
  for (const Sight& sight : sights) add_member(sight, own, job.members[sight.seat]);
  gpu::BatchedStream& lane = effort.context()->stream(gpu::Traffic::on_device);
  if (job.first < job.end) completion.add(lane, lane.add(job));
}

}  // namespace

Task<bool> reduce_on_node(Effort& effort, const Seating& seating, const Contribution& contribution) {
  std::vector<Exhibit> exhibits;
  for (const std::size_t worker : seating.workers()) {
    exhibits.push_back({{0, 0, contribution.count}, &contribution.input, worker});
    if (contribution.first < contribution.end)
      exhibits.push_back({{1, contribution.first, contribution.end}, &contribution.output, worker});
  }
  std::vector<Sight> sights;
  const bool shown = co_await show(effort, Scope::team, seating, exhibits, sights);
  if (!shown) co_return false;
  gpu::Completion completion;
  if (!sights.empty())
    effort.attempt([&] { launch_reduction(effort, seating, contribution, sights, completion); });
  co_await effort.end_of(completion);
  co_await effort.vote(Scope::node);
  co_return true;
}

}  // namespace ferry::team
