// What the operators that encode share: from arguments to a task, and from that to tensors.
#pragma once

#include <tuple>

#include "core/runs/kernels.h"
#include "ops/dense.h"

namespace rle::ops {

// What is to be encoded. The tensors must outlive the call.
struct Request {
  Coding coding;
  Grouping grouping;
  std::span<Tensor> xs;
  std::span<Tensor> masks{};
  std::span<Tensor> references{};
  OptionalTensor threshold{};
  bool exact = false;
  bool topk = false;  // Is only read to refuse a second selector.

  static Request single(Coding coding, Tensor& x, OptionalTensor& mask, OptionalTensor threshold,
                        OptionalTensor& reference, bool exact);

  const char* name() const { return grouping == Grouping::kSingle ? "x" : "xs"; }
};

// The tensors and the selector of a request, checked and described for kernels.
class EncodeInputs {
 public:
  EncodeInputs(const Call& call, Request& request);

  Dtype dtype() const { return source_.dtype(); }
  const Selector& selector() const { return selector_; }
  EncodeTask task(const Items& items) const;

 private:
  Coding coding_;
  Dense source_;
  std::optional<Dense> other_;  // The masks or the references.
  Selector selector_;
};

struct Sizing {
  bool wide;
  std::optional<int64_t> capacity{};
  bool check = true;
  bool batched = false;
  bool counted = false;  // Gives a count even without a capacity.

  Dtype step_dtype() const { return wide ? Dtype::kInt64 : Dtype::kInt32; }

  // Refuses a negative capacity, and steps too narrow for an item of `size`.
  void require_room(Coding coding, int64_t size) const;
};

struct Encoded {
  Tensor values;
  Tensor steps;
  OptionalTensor count;    // With a capacity, or if the sizing is counted.
  OptionalTensor offsets;  // Of a batch.

  std::tuple<Tensor, Tensor> pair() && { return {std::move(values), std::move(steps)}; }
};

// Checks of a call's inputs, which share the wait of its encoder.
using InputCheck = std::function<void(const Marks&)>;

// Runs the pipeline. Waits once, unless there is a capacity and no check.
Encoded run_encoder(Call& call, const EncodeTask& task, Dtype dtype, const Sizing& sizing,
                    const InputCheck& check_inputs = {});

// The same from a request, for runs of single elements.
Encoded encode_elements(Request request, const Sizing& sizing);

// Unwraps the count or the offsets of an Encoded whose sizing asked for them.
inline Tensor unwrapped(const OptionalTensor& part) { return part ? *part : Tensor(); }

void check_threshold(double value);
void require_capacity(int64_t capacity, int64_t count);

}  // namespace rle::ops
