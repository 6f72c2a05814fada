#pragma once

#include <vector>

#include "plan/fusion.hpp"
#include "plan/rows.hpp"

namespace regrad::plan {

/// Nodes that can all be cut along the same leading axes, with the views between them.
class Region {
 public:
  struct Member {
    const Node* node;
    RowRule rule;
  };
  /// A tensor from outside. One that is read both whole and in slabs is there twice.
  struct Source {
    Value value;
    bool isCut;
    bool operator==(const Source&) const = default;
  };
  /// The rows that one band computes of each member, and reads of each source.
  struct Band {
    std::vector<Rows> members;
    std::vector<Rows> sources;
  };

  /// What of `nodes` the `outputs` need. Absent if that cannot be cut along `depth` axes.
  static std::optional<Region> of(const Nodes& nodes, const Values& outputs, int64_t depth);

  /// Oldest first.
  const std::vector<Member>& members() const { return members_; }
  const std::vector<Source>& sources() const { return sources_; }
  int64_t samples() const { return members_.back().rule.domain.dim(0).get(); }

  /// The place of an operand among the members, or else among the sources.
  std::optional<size_t> memberOf(const RowRule::Operand& operand) const;
  size_t sourceOf(const RowRule::Operand& operand) const;
  size_t memberOf(Value output) const { return placeOf(output).value(); }

  /// A band's share of the rows of a tensor. The shares do not overlap.
  static Rows shareOf(const Cut& cut, int64_t band, Value tensor);
  /// Each band computes its shares of the outputs, and whatever rows those need. Absent if some
  /// tensor would have no rows.
  std::optional<Band> band(const Cut& cut, int64_t band) const;

 private:
  std::optional<size_t> placeOf(Value value) const;

  std::vector<Member> members_;
  std::vector<Source> sources_;
  Values outputs_;
};

}  // namespace regrad::plan
