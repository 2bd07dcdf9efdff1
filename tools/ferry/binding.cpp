#include "binding.hpp"

#include <sched.h>

#include <algorithm>
#include <bitset>
#include <iostream>
#include <thread>

#include "files.hpp"
#include "gpu/inventory.hpp"
#include "launcher.hpp"
#include "support/log.hpp"
#include "support/numbers.hpp"
#include "support/process.hpp"
#include "support/text.hpp"
#include "support/vendor.hpp"

namespace ferry::command {
namespace {

using Cpus = std::bitset<8192>;

struct Seat {
  std::string name;  // as the variable for the visible devices has it
  Cpus near;         // none if that is not known
  std::size_t ranks = 0;
};

// Reads a list such as "0-15,32-47".
Cpus cpus_near(const std::string& pci) {
  Cpus cpus;
  for (const std::string& range : split(contents_of("/sys/bus/pci/devices/" + pci + "/local_cpulist"), ',')) {
    const auto first = parse_number(range.substr(0, range.find('-')));
    const auto last = parse_number(range.substr(range.find('-') + 1));
    if (!first || !last) return {};
    for (std::size_t cpu = *first; cpu <= *last && cpu < cpus.size(); ++cpu) cpus.set(cpu);
  }
  return cpus;
}

Cpus affinity_of(pid_t process) {
  Cpus cpus;
  std::vector<cpu_set_t> mask(cpus.size() / CPU_SETSIZE);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(process, bytes, mask.data()) != 0) return cpus;
  for (std::size_t cpu = 0; cpu < cpus.size(); ++cpu) cpus[cpu] = CPU_ISSET_S(cpu, bytes, mask.data());
  return cpus;
}

std::vector<Seat> visible_gpus() {
  const auto listed = split(environment_variable(vendor().visible_devices), ',');
  std::vector<Seat> seats;
  // A driver may show only the first of several MIG instances.
  if (!listed.empty() && listed[0].starts_with("MIG-")) {
    for (const std::string& name : listed) seats.push_back({name, {}});
    return seats;
  }
  for (const std::string& line : split(output_of({"/proc/self/exe", list_gpus_option}), '\n')) {
    if (!line.starts_with("gpu ")) continue;
    const std::size_t ordinal = seats.size();
    seats.push_back(
        {ordinal < listed.size() ? listed[ordinal] : std::to_string(ordinal), cpus_near(line.substr(4))});
  }
  return seats;
}

// The CPUs of local ranks 0 to `rank`. Launchers start ranks in order, so the wait is seldom needed.
// A rank that does not show up counts as unbound.
std::vector<Cpus> affinities_up_to(std::size_t rank) {
  std::vector<Cpus> affinities(rank);
  for (int tries = 0; tries < 40 && std::ranges::any_of(affinities, &Cpus::none); ++tries) {
    if (tries > 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    for (const auto& [other, process] : local_processes()) {
      if (other < rank && affinities[other].none()) affinities[other] = affinity_of(process);
    }
  }
  affinities.push_back(affinity_of(0));
  return affinities;
}

// Every rank deals the GPUs out in the same way, up to its own turn. A rank takes the emptiest GPU near
// it, and a far one only when those have their share: sharing a GPU costs more than distance.
std::size_t choose_seat(std::vector<Seat> seats, std::size_t rank) {
  const Cpus mine = affinity_of(0);
  const auto is_near = [&](const Seat& seat) { return (seat.near & mine).any(); };
  const auto is_like_first = [&](const Seat& seat) { return seat.near == seats[0].near; };
  if (std::ranges::all_of(seats, is_near) || std::ranges::all_of(seats, is_like_first))
    return rank % seats.size();
  auto chosen = seats.begin();
  std::size_t dealt = 0;
  for (const Cpus& cpus : affinities_up_to(rank)) {
    const std::size_t share = divide_up(std::max(++dealt, local_size().value_or(0)), seats.size());
    chosen = std::ranges::min_element(seats, {}, [&](const Seat& seat) {
      return std::tuple(seat.ranks >= share, (seat.near & cpus).none(), seat.ranks);
    });
    ++chosen->ranks;
  }
  return static_cast<std::size_t>(chosen - seats.begin());
}

}  // namespace

void bind_gpu() {
  // HIP would pick from the reordered list by these, and so end up on other GPUs.
  for (const char* name : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}) {
    if (!vendor().is_hip || environment_variable(name).empty()) continue;
    say(std::string("--bind-gpu binds nothing while ") + name +
        " is set; list the GPUs in ROCR_VISIBLE_DEVICES alone");
    return;
  }
  const std::vector<Seat> seats = visible_gpus();
  if (seats.size() < 2) return;
  if (!local_rank() && launched_rank().value_or(0) > 0)
    say("--bind-gpu: the launcher gives no local rank, so the rank in the job stands in for it");
  const std::size_t chosen = choose_seat(seats, local_rank().value_or(launched_rank().value_or(0)));
  std::string list = seats[chosen].name;
  for (std::size_t other = 0; other < seats.size(); ++other) {
    if (other != chosen) list += "," + seats[other].name;
  }
  setenv(vendor().visible_devices, list.c_str(), 1);
}

void list_gpus() {
  for (const gpu::DeviceFacts& device : gpu::take_inventory().devices)
    std::cout << "gpu " << device.pci << '\n';
}

}  // namespace ferry::command
