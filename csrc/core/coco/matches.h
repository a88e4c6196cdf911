// What is left of an image once its predictions are matched, and the bytes that hold it.
//
// Note [Match records]
// Pickles of MaskAP hold these bytes, so a change to them needs a new version in
// rle/coco/_metric.py. An image is a record for each of its classes, in ascending order of label.
// A varint has 7 bits to a byte, low bits first, and the top bit says that more follow. All else is
// little-endian.
//
//   varint    the label, as 2n for n >= 0 and -2n - 1 for n < 0
//   varint    twice the number of outcomes, plus 1 if the next field is there
//   4 varints the objects to be found in each area range, which otherwise are 0
//
// Then come the outcomes, best first. Most take five bytes.
//
//   1 byte    bits 0 to 3: the area ranges in which it is a miss at every threshold
//             bit 4: the score is a float64; bit 5: the last field is there
//   4 or 8    the score, as a float32 if that holds it exactly
//   16        `hits` and `misses`, if bits 0 to 3 do not say all
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rle::coco {

inline constexpr int kIouThresholds = 10;  // 0.5, 0.55 and so on, up to 0.95.
inline constexpr int kAreaRanges = 4;      // All, small, medium and large.

// A bit for each IoU threshold, with the lowest threshold in bit 0.
using Thresholds = uint16_t;
inline constexpr Thresholds kAllThresholds = (1 << kIouThresholds) - 1;

// The numbers of numpy.linspace, bit for bit. An IoU or a recall often equals one of them, so its
// last bit decides.
template <int kCount>
consteval std::array<double, kCount> evenly_spaced(double first, double last) {
  std::array<double, kCount> numbers{};
  for (int index = 0; index < kCount; ++index) {
    numbers[index] = index * ((last - first) / (kCount - 1)) + first;
  }
  numbers.back() = last;
  return numbers;
}

// How a prediction fared in each area range. Where it is neither a hit nor a miss, it is ignored.
struct Outcome {
  double score;
  std::array<Thresholds, kAreaRanges> hits;
  std::array<Thresholds, kAreaRanges> misses;
};

struct ClassMatches {
  std::array<int64_t, kAreaRanges> objects{};  // How many are to be found.
  std::vector<Outcome> outcomes;

  void clear() {
    objects = {};
    outcomes.clear();
  }
};

// Appends the record of one class of an image.
void write_matches(int64_t label, const ClassMatches& matches, std::string& bytes);

// Reads the records of one image in turn, and refuses damaged ones.
class MatchReader {
 public:
  explicit MatchReader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  // These two take turns. The second adds to the objects and the outcomes that `matches` has.
  int64_t read_label();
  void read_class(ClassMatches& matches);

 private:
  template <class T>
  T read();
  uint64_t read_varint();

  std::string_view rest_;
};

}  // namespace rle::coco
