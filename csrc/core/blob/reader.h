#pragma once

#include "core/blob/codec.h"
#include "core/run_kernels.h"

namespace rle::blob {

// Reads one blob, which may hold any bytes at all. Whatever is wrong with them is refused by the
// constructor or by a check_ method, and those write to nothing but scratch.
class Reader {
 public:
  // Checks the header. `blob` is device memory that is aligned to 8 bytes.
  Reader(const Backend& backend, Context& context, const char* blob, int64_t size);

  const Header& header() const { return header_; }

  void check_dense_size(int64_t max_bytes) const;
  void check_checksum() const;
  // That a delta was made against these elements, which have the header's shape and dtype.
  void check_base(const Operand& base) const;
  // That the marks fit the shape and the values. Must come before either way to read.
  void check_places();

  // Writes every element of a tensor, or the changed ones of a delta.
  void read_into(const Operand& dense) const;

  // Gives the header's count of values and of steps, which have the header's step width.
  void read_entries(char* values, char* steps) const;

 private:
  Coding coding() const;
  Elements elements_of(const Operand& operand) const;
  Entries entries() const;
  Unpacking unpacking() const;
  void check_mask();
  void check_steps();
  void read_steps_from_mask(const Numbers& steps) const;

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
  Numbers steps_;
  EntryIndex index_;
};

}  // namespace rle::blob
