// The predictors of version 2, which leave mostly small numbers and zeros for the entropy coder.
// docs/formats.md has their definitions.
#pragma once

#include "core/blob/kernels.h"

namespace rle::blob {

// Turns a delta's value into its distance from the old element, or back. Floats of one sign order
// as their bits do, and most weights move to a neighbour. The sign goes into the lowest bit.
template <class T>
struct FromBase {
  using Element = T;
  static constexpr bool kChangesValue = true;
  Direction direction;

  RLE_HOST_DEVICE void operator()(const T& old, T& value) const {
    if (direction == Direction::kEncode) {
      const auto change = static_cast<T>(value - old);
      value = static_cast<T>(change << 1 ^ (T{0} - (change >> (8 * sizeof(T) - 1))));
    } else {
      value = static_cast<T>(old + (value >> 1 ^ (T{0} - (value & 1))));
    }
  }
};

// Note [Row prediction]
// In an image most runs have the value of a run in the row above, and end almost below its end.
// One byte, a move, then names that run and the shift, and the value and length become zeros. That
// is serial work, so it starts anew with each group of runs, and threads take a group each.
inline constexpr int kRowGroupSize = 1024;

template <class T, class Code>
class RowGroup {
 public:
  // The arrays hold the group's runs, and may be copies.
  RLE_HOST_DEVICE RowGroup(const Payload& payload, int size, T* values, Code* lengths,
                           uint8_t* moves)
      : values_(values),
        lengths_(lengths),
        moves_(moves),
        size_(size),
        // No group spans 2^48 elements, so the limit changes no result. It keeps sums small.
        row_(min_of(payload.row, int64_t{1} << 48)),
        escape_(escape_of(width_of(payload.entries.steps.dtype))) {}

  RLE_HOST_DEVICE void find_moves() const {
    Above above{0, row_};
    int64_t end = 0;
    for (int run = 0; run < size_; ++run) {
      end += lengths_[run];
      const int move = best_move(above, run, end);
      moves_[run] = static_cast<uint8_t>(move);
      above = move != 0 ? after(chosen_by(move, above)) : catch_up(above, run, end);
    }
  }

  // Is called after find_moves, for each run in any order.
  RLE_HOST_DEVICE void clear_if_moved(int run) const {
    values_[run] = moves_[run] != 0 ? T{} : values_[run];
    lengths_[run] = moves_[run] != 0 ? 0 : lengths_[run];
  }

  // Returns false if a move is invalid.
  RLE_HOST_DEVICE bool follow_moves() const {
    Above above{0, row_};
    int64_t end = 0;
    for (int run = 0; run < size_; ++run) {
      const int move = moves_[run];
      if (move == 0) {
        end += lengths_[run];
        above = catch_up(above, run, end);
        continue;
      }
      const int model = above.run + skip_of(move);
      if (move % kShifts == 0 || model < 0 || model >= run) return false;
      above = after(chosen_by(move, above));
      const int64_t length = above.start + move % kShifts - kShifts / 2 - end;
      if (length < 0 || length >= escape_) return false;
      values_[run] = values_[model];
      lengths_[run] = static_cast<Code>(length);
      end += length;
    }
    return true;
  }

 private:
  static constexpr int kShifts = 64;

  // A run, and where it would start if it were moved down a row.
  struct Above {
    int run;
    int64_t start;
  };

  RLE_HOST_DEVICE static int skip_of(int move) { return move / kShifts - 1; }

  RLE_HOST_DEVICE Above after(const Above& above) const {
    return {above.run + 1, above.start + lengths_[above.run]};
  }

  RLE_HOST_DEVICE Above chosen_by(int move, Above above) const {
    if (skip_of(move) < 0) return {above.run - 1, above.start - lengths_[above.run - 1]};
    for (int skip = skip_of(move); skip > 0; --skip) above = after(above);
    return above;
  }

  // The first run from `above` on that would reach past `end`, where `run` ends.
  RLE_HOST_DEVICE Above catch_up(Above above, int run, int64_t end) const {
    while (above.run < run && after(above).start <= end) above = after(above);
    return above;
  }

  // The move with the least shift, and on a tie the first. Returns 0 if no move fits.
  RLE_HOST_DEVICE int best_move(const Above& above, int run, int64_t end) const {
    int best = 0;
    int64_t least = kShifts / 2;
    const int first = max_of(above.run - 1, 0);
    int64_t model_end = above.start - (first < above.run ? lengths_[first] : 0);
    for (int model = first; model < min_of(above.run + 3, run); ++model) {
      model_end += lengths_[model];
      const int64_t shift = end - model_end;
      const int64_t distance = shift < 0 ? -shift : shift;
      const bool wins = (distance < least) & (values_[model] == values_[run]);
      least = wins ? distance : least;
      best =
          wins ? (model - above.run + 1) * kShifts + kShifts / 2 + static_cast<int>(shift) : best;
    }
    return best;
  }

  T* values_;
  Code* lengths_;
  uint8_t* moves_;
  int size_;
  int64_t row_;
  int64_t escape_;
};

}  // namespace rle::blob
