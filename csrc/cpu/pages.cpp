#include "cpu/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "core/integers.h"

namespace rle::cpu {
namespace {

// MADV_POPULATE_WRITE, which the headers of older systems lack. Linux before 5.14 refuses it.
constexpr int kPopulateWrite = 23;

int64_t page_bytes() {
  static const int64_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

char* page_of(char* address) {
  return address - (reinterpret_cast<uintptr_t>(address) & (page_bytes() - 1));
}

}  // namespace

void FreshPages::find(char* data, int64_t bytes, Need need) {
  const int64_t page = page_bytes();
  char* const end = page_of(data + bytes);
  char* at = page_of(data + page - 1);
  char* unmapped_from = at;
  unsigned char resident[4096];
  while (at < end) {
    const int64_t pages = min_of<int64_t>((end - at) / page, std::size(resident));
    if (mincore(at, pages * page, resident) != 0) break;
    for (int64_t index = 0; index < pages; ++index) {
      at += page;
      if ((resident[index] & 1) != 0) unmapped_from = at;
      if (at - unmapped_from > end_ - begin_) {
        begin_ = unmapped_from;
        end_ = at;
      }
    }
  }
  zeroed_ = need == Need::kZeros && any() && madvise(begin_, end_ - begin_, MADV_FREE) == 0 &&
            madvise(begin_, end_ - begin_, MADV_DONTNEED) == 0;
}

void FreshPages::map(char* data, int64_t bytes) const {
  if (!any()) return;
  char* const from = max_of(page_of(data), begin_);
  char* const to = data + min_of(bytes, end_ - data);
  if (to - from > 2 * page_bytes()) madvise(from, to - from, kPopulateWrite);
}

void FreshPages::zero(char* data, int64_t bytes) const {
  char* const end = data + bytes;
  char* const skip_from = zeroed_ ? clamped(begin_, data, end) : end;
  char* const skip_to = zeroed_ ? clamped(end_, data, end) : end;
  std::memset(data, 0, skip_from - data);
  std::memset(skip_to, 0, end - skip_to);
}

}  // namespace rle::cpu
