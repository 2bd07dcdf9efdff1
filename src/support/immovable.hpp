#pragma once

namespace ferry {

// A base for what guards a scope, or is pointed to for as long as it lives.
struct Immovable {
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
};

}  // namespace ferry
