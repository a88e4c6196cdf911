#include "core/coco/counts.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"

namespace rle::coco {
namespace {

constexpr int kGroupBits = 5;
constexpr unsigned kGroupMask = 0x1F;
constexpr unsigned kSignBit = 0x10;
constexpr unsigned kMoreBit = 0x20;
constexpr unsigned kAlphabetSize = 64;
constexpr int kFirstDifference = 3;

// Checks counts and turns them into edges.
class EdgeWriter {
 public:
  EdgeWriter(int64_t pixels, uint32_t* edges) : pixels_(pixels), edges_(edges) {}

  int64_t counts() const { return counts_; }

  void add(int64_t count) {
    // One unsigned comparison tests for 0 < count <= the pixels that are left.
    if (static_cast<uint64_t>(count) - 1 < static_cast<uint64_t>(pixels_ - sum_)) [[likely]] {
      sum_ += count;
      edges_[size_++] = static_cast<uint32_t>(sum_);
    } else if (count == 0) {
      toggle();
    } else {
      refuse_count(count, counts_, sum_, pixels_);
    }
    ++counts_;
  }

  int64_t finish() {
    if (sum_ != pixels_) {
      refuse("counts must sum to the ", pixels_, " pixels of size, but sum to only ",
             int64_t{sum_});
    }
    if (size_ % 2 != 0) toggle();
    return size_;
  }

 private:
  // Two edges at one pixel cancel.
  void toggle() {
    if (size_ > 0 && edges_[size_ - 1] == sum_) {
      --size_;
    } else {
      edges_[size_++] = static_cast<uint32_t>(sum_);
    }
  }

  [[noreturn]] static void refuse_count(int64_t count, int64_t index, int64_t sum, int64_t pixels) {
    if (count < 0) refuse("counts must not be negative, but count ", index, " is ", count);
    refuse("counts must sum to the ", pixels,
           " pixels of size, but sum to more: ", saturating_add(sum, count), " by count ", index);
  }

  const int64_t pixels_;
  uint32_t* edges_;
  int64_t size_ = 0;
  int64_t counts_ = 0;
  int64_t sum_ = 0;
};

unsigned code_of(char character) { return static_cast<unsigned char>(character) - unsigned{'0'}; }

int64_t signed_group(unsigned code) { return int64_t{code ^ kSignBit} - kSignBit; }

struct Number {
  int64_t value;
  size_t end;
};

[[noreturn]] void refuse_character(char character, size_t place) {
  const bool printable = character >= ' ' && character <= '~';
  refuse("counts has a character outside the alphabet '0' to 'o' at position ", place, ": ",
         printable ? concat('\'', character, '\'')
                   : concat("byte ", int{static_cast<unsigned char>(character)}));
}

Number read_long_number(std::string_view text, size_t first) {
  int64_t value = 0;
  for (int group = 0; group < kMaxGroups; ++group) {
    const size_t place = first + group;
    if (place == text.size()) refuse("counts is cut off in the middle of a number");
    const unsigned code = code_of(text[place]);
    if (code >= kAlphabetSize) refuse_character(text[place], place);
    const int64_t weight = int64_t{1} << (kGroupBits * group);
    if (code < kMoreBit) return {value + signed_group(code) * weight, place + 1};
    value += (code & kGroupMask) * weight;
  }
  refuse("counts has a number that is too long at position ", first, ": it does not end within ",
         kMaxGroups, " characters");
}

int64_t read_numbers(std::string_view text, size_t place, int64_t pixels, uint32_t* edges) {
  EdgeWriter writer(pixels, edges);
  int64_t one_before = 0;
  int64_t two_before = 0;
  while (place < text.size()) {
    const unsigned code = code_of(text[place]);
    const Number number =
        code < kMoreBit ? Number{signed_group(code), place + 1} : read_long_number(text, place);
    const int64_t count = number.value + (writer.counts() >= kFirstDifference ? two_before : 0);
    writer.add(count);
    two_before = std::exchange(one_before, count);
    place = number.end;
  }
  return writer.finish();
}

// The usual ways in which a string is damaged on its way into a file.
const char* likely_damage(std::string_view text) {
  if (text.starts_with("b'") || text.starts_with("b\"")) {
    return ". It looks like str() of a bytes object: use .decode() instead";
  }
  if (text.find("\\\\") != std::string_view::npos) {
    return ". It has doubled backslashes, so it may have been escaped twice";
  }
  return "";
}

char* write_number(int64_t number, char* text) {
  while (static_cast<uint64_t>(number + kSignBit) > kGroupMask) {
    *text++ = static_cast<char>('0' + kMoreBit + (number & kGroupMask));
    number >>= kGroupBits;
  }
  *text++ = static_cast<char>('0' + (number & kGroupMask));
  return text;
}

}  // namespace

int64_t read_counts(std::span<const int64_t> counts, int64_t pixels, uint32_t* edges) {
  EdgeWriter writer(pixels, edges);
  for (const int64_t count : counts) writer.add(count);
  return writer.finish();
}

int64_t read_string(std::string_view text, int64_t pixels, uint32_t* edges) {
  constexpr std::string_view kWhitespace = " \t\n\v\f\r";
  text = text.substr(0, text.find_last_not_of(kWhitespace) + 1);
  const size_t first = std::min(text.find_first_not_of(kWhitespace), text.size());
  try {
    return read_numbers(text, first, pixels, edges);
  } catch (const std::invalid_argument& error) {
    refuse(error.what(), likely_damage(text.substr(first)));
  }
}

int64_t write_string(MaskRuns runs, int64_t pixels, char* text) {
  char* next = text;
  int64_t reached = 0;
  int64_t one_before = 0;
  int64_t two_before = 0;
  const auto write_count = [&](int64_t index, int64_t edge) {
    const int64_t count = edge - std::exchange(reached, edge);
    next = write_number(count - (index >= kFirstDifference ? two_before : 0), next);
    two_before = std::exchange(one_before, count);
  };
  const int64_t edges = 2 * runs.count;
  for (int64_t index = 0; index < edges; ++index) write_count(index, runs.edges[index]);
  if (edges == 0 || reached < pixels) write_count(edges, pixels);
  return next - text;
}

}  // namespace rle::coco
