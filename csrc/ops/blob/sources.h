// What the operators on lists of tensors and their deltas share.
#pragma once

#include <deque>

#include "core/errors.h"
#include "ops/blob/open.h"

namespace rle::ops {

inline void require_as_many(const Tensors& items, const char* name, const Tensors& others,
                            const char* others_name) {
  if (items.size() == others.size()) return;
  refuse(name, " must have as many items as ", others_name, ", ", others.size(), ", but has ",
         items.size());
}

// Says which item of a list is at fault. `blaming_items` in Python turns that into a key.
[[noreturn]] inline void refuse_item(size_t item, const std::invalid_argument& error) {
  refuse("at item ", item, ": ", error.what());
}

// Tensors of one device, with or without their bases, as a writer takes them.
struct Sources {
  Sources(Call& call, Tensors& new_tensors, Tensors& olds) {
    for (size_t item = 0; item < new_tensors.size(); ++item) {
      try {
        const Dense& changed = add(call, new_tensors[item], "new");
        all.push_back({shape_of(new_tensors[item]), changed.dtype(), &changed.operand()});
        if (olds.empty()) continue;
        const Dense& base = add(call, olds[item], "old");
        base.require_shapes_of(changed);
        if (base.dtype() != changed.dtype()) {
          refuse("old must have the dtype of new, ", name_of(changed.dtype()), ", but got ",
                 name_of(base.dtype()));
        }
        all.back().base = &base.operand();
      } catch (const std::invalid_argument& error) {
        refuse_item(item, error);
      }
    }
  }

  const Dense& add(Call& call, Tensor& tensor, const char* name) {
    return tensors.emplace_back(call, std::span(&tensor, 1), Grouping::kSingle, name,
                                Dense::Access::kRead);
  }

  std::deque<Dense> tensors;
  std::vector<blob::Source> all;
};

// Tells a caller who is interrupted whether an operator has done its writes.
inline char* flag_in(const Tensor& applied) {
  if (!applied.is_cpu() || applied.numel() != 1 || dtype_of(applied, "applied") != Dtype::kBool) {
    refuse("applied must be one bool on the CPU");
  }
  return Call(applied, "applied").write(applied, "applied");
}

}  // namespace rle::ops
