#include "rma/window.hpp"
#include <bit>

namespace ferry::rma {
namespace {

auto* const windows = new std::unordered_map<MPI_Win, std::unique_ptr<Window>>;
std::atomic<bool> has_windows{false};
std::atomic<int> served_windows{0};

}  // namespace

// A program that completes calls by their requests alone may never synchronise.
void Window::keep(std::shared_ptr<StagedAccess> access) {
  if (std::has_single_bit(staged.size())) drop_delivered();
  staged_bytes += access->bytes_held();
  staged.push_back(std::move(access));
}

void Window::drop_delivered() {
  std::erase_if(staged, [](const auto& each) { return each->bytes_held() == 0; });
  staged_bytes = 0;
  for (const auto& each : staged) staged_bytes += each->bytes_held();
}

bool any_windows() { return has_windows.load(std::memory_order_relaxed); }

bool any_served_windows() { return served_windows.load(std::memory_order_relaxed) > 0; }

Window* find_window(MPI_Win handle) {
  const auto found = windows->find(handle);
  return found == windows->end() ? nullptr : found->second.get();
}

Window& window_for(MPI_Win handle) {
  if (find_window(handle) == nullptr) enter_window(handle, std::make_unique<Window>());
  return *find_window(handle);
}

void enter_window(MPI_Win handle, std::unique_ptr<Window> window) {
  if (window->service) ++served_windows;
  (*windows)[handle] = std::move(window);
  has_windows = true;
}

std::unique_ptr<Window> remove_window(MPI_Win handle) {
  auto node = windows->extract(handle);
  if (!node.empty() && node.mapped()->service) --served_windows;
  has_windows = !windows->empty();
  return node.empty() ? nullptr : std::move(node.mapped());
}

}  // namespace ferry::rma
