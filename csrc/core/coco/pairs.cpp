#include "core/coco/pairs.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "core/coco/columns.h"
#include "core/errors.h"

namespace rle::coco {
namespace {

// The bytes of the space that `text` starts with, or 0. Byte order marks and no-break spaces count
// too, since editors and spreadsheets leave them.
size_t space_at(std::string_view text) {
  if (text.empty()) return 0;
  if (text[0] == ' ' || (text[0] >= '\t' && text[0] <= '\r')) return 1;
  return text.starts_with("\xC2\xA0") ? 2 : text.starts_with("\xEF\xBB\xBF") ? 3 : 0;
}

std::string_view after_spaces(std::string_view text) {
  while (const size_t space = space_at(text)) text.remove_prefix(space);
  return text;
}

[[noreturn]] void refuse_word(std::string_view text, size_t index) {
  std::string word;
  for (; !text.empty() && space_at(text) == 0 && word.size() < 24; text.remove_prefix(1)) {
    word += text[0] > ' ' && text[0] <= '~' ? text[0] : '?';
  }
  refuse("the text must hold whole numbers from 0 to 2^32 - 1 with spaces between, but number ",
         index, " is '", word, "'");
}

std::vector<uint32_t> read_numbers(std::string_view text) {
  std::vector<uint32_t> numbers;
  while (true) {
    text = after_spaces(text);
    if (text.empty()) return numbers;
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    const std::string_view rest = text.substr(end - text.data());
    if (error != std::errc{} || (!rest.empty() && space_at(rest) == 0))
      refuse_word(text, numbers.size());
    numbers.push_back(number);
    text = rest;
  }
}

}  // namespace

void read_pairs(std::string_view text, int64_t pixels, EdgeList& edges, bool relative) {
  text = after_spaces(text);
  if (text.starts_with("-1") && after_spaces(text.substr(2)).empty()) return;
  const std::vector<uint32_t> numbers = read_numbers(text);
  if (numbers.size() % 2 != 0) {
    refuse("the text must have a length for each start, but has ", numbers.size(), " numbers");
  }
  std::vector<Range> runs;
  int64_t end = 0;
  for (size_t index = 0; index < numbers.size(); index += 2) {
    const int64_t start = numbers[index];
    const int64_t length = numbers[index + 1];
    if (start == 0 && !relative) {
      refuse("starts count from 1, but pair ", index / 2, " starts at 0");
    }
    const int64_t begin = relative ? end + start : start - 1;
    end = begin + length;
    if (end > pixels) {
      refuse("the pair '", start, " ", length, "' passes the end of the ", pixels,
             " pixels of size");
    }
    if (length > 0) runs.push_back({begin, end});
  }
  if (!std::ranges::is_sorted(runs, {}, &Range::begin)) std::ranges::sort(runs, {}, &Range::begin);
  EdgeSink sink(edges);
  Range last{0, 0};
  for (const Range run : runs) {
    if (run.begin < last.end) {
      refuse("the pairs that start at ", last.begin + 1, " and ", run.begin + 1,
             " overlap. If each start counts from the end of the run before, pass relative=True");
    }
    sink.add(run.begin, run.end);
    last = run;
  }
}

std::string write_pairs(MaskRuns runs, bool relative) {
  constexpr int kMostCharacters = 11;  // For a number and a space.
  std::string text(2 * runs.count * kMostCharacters, ' ');
  char* next = text.data();
  for (int64_t run = 0; run < runs.count; ++run) {
    const uint32_t last_end = run == 0 ? 0 : runs.end(run - 1);
    const uint32_t start = relative ? runs.begin(run) - last_end : runs.begin(run) + 1;
    for (const uint32_t number : {start, runs.end(run) - runs.begin(run)}) {
      next = std::to_chars(next, text.data() + text.size(), number).ptr + 1;
    }
  }
  text.resize(max_of<int64_t>(next - text.data() - 1, 0));
  return text;
}

}  // namespace rle::coco
