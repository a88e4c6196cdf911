#pragma once

#include "core/blob/codec.h"
#include "core/runs/kernels.h"

namespace rle::blob {

// Reads one blob, which may hold any bytes at all. Whatever is wrong with them is refused by the
// constructor, by a check_ method or by read_entries, and never by read_into.
class Reader {
 public:
  // Checks the header. `blob` is device memory that is aligned to 8 bytes.
  Reader(const Backend& backend, Context& context, const char* blob, int64_t size);

  const Header& header() const { return header_; }

  void check_dense_size(int64_t max_bytes) const;
  void check_checksum() const;
  // That a delta was made against these elements, which have the header's shape and dtype.
  void check_base(const Operand& base) const;
  // That the marks fit the shape and the values. Must come before read_into.
  void check_places();

  // Writes every element of a tensor, which must be contiguous, or the changed ones of a delta.
  void read_into(const Operand& dense) const;
  // Takes the scratch that read_into would, but for staging buffers, and writes nothing.
  void rehearse() const;

  // Gives the header's count of values and of steps, which have the header's step width. It checks
  // the places as it reads them, so both must be memory that nobody else has seen.
  void read_entries(char* values, char* steps);

 private:
  // Where a chunk begins. Wide steps for all entries could take more scratch than a call may, so
  // they are checked, and then read, a chunk at a time.
  struct Border {
    int64_t entry;
    int64_t long_step;
    int64_t element;
  };

  struct Chunk {
    Entries entries;
    Items items;
    EntryIndex index;
  };

  Coding coding() const;
  bool patches() const;
  Elements elements_of(const Operand& operand) const;
  Entries entries(int64_t first, const Numbers& steps) const;
  Unpacking unpacking() const;
  void check_mask();
  void check_steps(const Numbers& room);
  [[noreturn]] void refuse_steps() const;
  Numbers widen(const Border& from, const Border& to) const;
  Chunk chunk_before(size_t border) const;

  template <class T>
  T fetch(const void* device) const {
    T host{};
    kernels_.fetch(context_, &host, device, sizeof(T));
    return host;
  }

  const RunKernels& runs_;
  const Kernels& kernels_;
  Context& context_;
  char* blob_;
  Header header_;
  Sections at_;
  const int64_t* running_marks_ = nullptr;
  Numbers room_;                 // For the steps of one chunk.
  std::vector<Border> borders_;  // The last is the end.
  EntryIndex index_;             // Of the last chunk.
};

}  // namespace rle::blob
