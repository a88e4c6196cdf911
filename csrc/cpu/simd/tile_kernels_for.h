// Implements TileKernels with the primitives of one instruction set.
#pragma once

#include "cpu/pipeline/compact.h"
#include "cpu/pipeline/mask.h"
#include "cpu/pipeline/scatter.h"
#include "cpu/runs/expand.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

template <class Simd>
class TileKernelsFor final : public TileKernels {
 public:
  int mask(const Selector& selector, Bits128 constant, const void* elements, const void* other,
           int size, uint64_t* bits) const override {
    int count = 0;
    with_predicate(selector, [&]<Predicate kPredicate, class T>() {
      count =
          mask_tile<Simd, kPredicate>(static_cast<const T*>(elements), static_cast<const T*>(other),
                                      narrow_bits<T>(constant), size, bits);
    });
    return count;
  }

  int mask(const Selector& selector, Bits128 constant, const TileRows& rows,
           uint64_t* bits) const override {
    int count = 0;
    with_predicate(selector, [&]<Predicate kPredicate, class T>() {
      if constexpr (!has_reference(kPredicate)) {
        count = mask_rows<Simd, kPredicate>(rows, narrow_bits<T>(constant), bits);
      }
    });
    return count;
  }

  void compact(const uint64_t* bits, int size, int count, uint16_t* positions) const override {
    compact_tile<Simd>(bits, size, count, positions);
  }

  void write_steps(const uint16_t* positions, int count, int64_t previous, int bias, bool wide,
                   void* steps) const override {
    if (wide) {
      write_tile_steps<Simd>(positions, count, previous, bias, static_cast<int64_t*>(steps));
    } else {
      write_tile_steps<Simd>(positions, count, previous, bias, static_cast<int32_t*>(steps));
    }
  }

  void scatter(const void* elements, int size, int width, const Packing& packing) const override {
    with_width(width, [&]<class T>() {
      scatter_tile<Simd>(static_cast<const T*>(elements), size, packing);
    });
  }

  void scatter(const TileRows& rows, int width, const Packing& packing) const override {
    with_width(width, [&]<class T>() { scatter_rows<Simd, T>(rows, packing); });
  }

  StepSum sum_steps(const int32_t* steps, int count) const override {
    return sum_tile_steps<Simd>(steps, count);
  }

  Progress expand(Coding coding, const EntrySpan& entries, int width, int64_t spent,
                  int64_t mean_span, void* out, int64_t size) const override {
    return with_width(width, [&]<class T>() {
      const auto with_steps = [&](const auto* steps) {
        const auto* values = static_cast<const T*>(entries.values);
        auto* elements = static_cast<T*>(out);
        return coding == Coding::kSparse
                   ? expand_sparse<Simd>(values, steps, entries.size, spent, elements, size)
                   : expand_runs<Simd>(values, steps, entries.size, spent, mean_span, elements,
                                       size);
      };
      return entries.wide ? with_steps(static_cast<const int64_t*>(entries.steps))
                          : with_steps(static_cast<const int32_t*>(entries.steps));
    });
  }
};

RLE_SIMD_END
