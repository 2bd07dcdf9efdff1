#include "report.hpp"

#include <algorithm>

namespace ferry::doctor {

Severity Report::worst() const { return findings.empty() ? Severity::note : findings.front().severity; }

void Report::add(const Finding& finding) {
  for (Finding& known : findings) {
    if (known.id != finding.id || known.text != finding.text || known.severity != finding.severity) continue;
    known.ranks.insert(known.ranks.end(), finding.ranks.begin(), finding.ranks.end());
    return;
  }
  const auto is_milder = [&](const Finding& known) { return known.severity < finding.severity; };
  findings.insert(std::ranges::find_if(findings, is_milder), finding);
}

std::vector<Node> by_node(const std::vector<RankFacts>& ranks) {
  std::vector<Node> nodes;
  std::map<std::string, std::size_t> places;
  for (const RankFacts& facts : ranks) {
    const auto [place, is_new] = places.emplace(facts.node, nodes.size());
    if (is_new) nodes.emplace_back();
    nodes[place->second].push_back(&facts);
  }
  return nodes;
}

}  // namespace ferry::doctor
