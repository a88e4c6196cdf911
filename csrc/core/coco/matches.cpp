#include "core/coco/matches.h"

#include <cmath>
#include <limits>

#include "core/errors.h"

namespace rle::coco {
namespace {

constexpr uint8_t kHasWideScore = 1 << kAreaRanges;
constexpr uint8_t kHasDetails = 2 << kAreaRanges;

template <class T>
void append_bytes(const T& value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

void append_varint(uint64_t number, std::string& bytes) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  bytes.push_back(static_cast<char>(number));
}

bool fits_float(double score) {
  return std::abs(score) <= std::numeric_limits<float>::max() && static_cast<float>(score) == score;
}

void append_outcome(const Outcome& outcome, std::string& bytes) {
  uint8_t tag = fits_float(outcome.score) ? 0 : kHasWideScore;
  for (int range = 0; range < kAreaRanges; ++range) {
    if (outcome.misses[range] == kAllThresholds) {
      tag |= 1 << range;
    } else if (outcome.hits[range] != 0 || outcome.misses[range] != 0) {
      tag |= kHasDetails;
    }
  }
  append_bytes(tag, bytes);
  if ((tag & kHasWideScore) != 0) {
    append_bytes(outcome.score, bytes);
  } else {
    append_bytes(static_cast<float>(outcome.score), bytes);
  }
  if ((tag & kHasDetails) == 0) return;
  append_bytes(outcome.hits, bytes);
  append_bytes(outcome.misses, bytes);
}

[[noreturn]] void refuse_damaged_matches() { refuse("the stored matches are damaged"); }

}  // namespace

void write_matches(int64_t label, const ClassMatches& matches, std::string& bytes) {
  const bool has_objects = matches.objects != decltype(matches.objects){};
  const uint64_t doubled = static_cast<uint64_t>(label) << 1;
  append_varint(label < 0 ? ~doubled : doubled, bytes);
  append_varint(2 * matches.outcomes.size() + (has_objects ? 1 : 0), bytes);
  if (has_objects) {
    for (const int64_t count : matches.objects) append_varint(count, bytes);
  }
  for (const Outcome& outcome : matches.outcomes) append_outcome(outcome, bytes);
}

template <class T>
T MatchReader::read() {
  if (rest_.size() < sizeof(T)) refuse_damaged_matches();
  T value;
  rest_.copy(reinterpret_cast<char*>(&value), sizeof(T));
  rest_.remove_prefix(sizeof(T));
  return value;
}

uint64_t MatchReader::read_varint() {
  uint64_t number = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = read<uint8_t>();
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
  refuse_damaged_matches();
}

int64_t MatchReader::read_label() {
  const uint64_t number = read_varint();
  return static_cast<int64_t>(number % 2 == 0 ? number >> 1 : ~(number >> 1));
}

void MatchReader::read_class(ClassMatches& matches) {
  const uint64_t header = read_varint();
  if (header % 2 != 0) {
    for (int64_t& objects : matches.objects) {
      const uint64_t count = read_varint();
      if (count > UINT32_MAX) refuse_damaged_matches();
      objects += static_cast<int64_t>(count);
    }
  }
  for (uint64_t index = 0; index < header / 2; ++index) {
    const auto tag = read<uint8_t>();
    Outcome outcome{(tag & kHasWideScore) != 0 ? read<double>() : read<float>(), {}, {}};
    if (std::isnan(outcome.score)) refuse_damaged_matches();
    for (int range = 0; range < kAreaRanges; ++range) {
      outcome.misses[range] = (tag >> range & 1) * kAllThresholds;
    }
    if ((tag & kHasDetails) != 0) {
      outcome.hits = read<decltype(outcome.hits)>();
      outcome.misses = read<decltype(outcome.misses)>();
    }
    matches.outcomes.push_back(outcome);
  }
}

}  // namespace rle::coco
