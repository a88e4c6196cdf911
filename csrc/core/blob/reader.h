#pragma once

#include <deque>
#include <map>

#include "core/blob/kernels.h"

namespace rle::blob {

// The first and last bytes of a blob, which the host needs before it can launch anything. The head
// of a short blob is padded with zeros.
struct Head {
  char start[256];  // Enough for any header of 23 dims, so that a further wait is rare.
  uint64_t last_word;
};

// Each snippet covers a whole blob. Waits for the device once.
std::vector<Head> fetch_heads(const Kernels&, Context&, std::span<const Snippet> blobs);

// Reads the blobs of one device, which may hold any bytes at all. Whatever is wrong with them is
// refused by `add` or by `check`.
class Reader {
 public:
  Reader(const Kernels& kernels, Context& context) : kernels_(kernels), context_(context) {}

  // Checks the header. `data` is device memory that is aligned to 8 bytes.
  const Header& add(const char* data, int64_t size, const Head& head);

  // Makes `check` decode the values of a blob of version 2 into this memory, and not into scratch.
  // A raw blob then needs no further reading.
  void decode_values_into(char* values, size_t item = 0) { blobs_[item].values = values; }

  // Checks that the marks fit the shapes and the values, that no blob is damaged, and that each
  // delta was made against its item of `bases`. Waits for the device once.
  void check(std::span<const Operand* const> bases = {});

  // If `check` has thrown, the index of the blob that it refused, which is the first faulty one.
  size_t last_checked() const { return last_checked_; }

  // Writes every element of one checked tensor, which must be contiguous, or every element of any
  // number of raw blobs, or the changed elements of deltas. It may be called once, and the job must
  // run while the reader lives.
  Job read_into(std::span<const Operand* const> tensors);

  // Gives the values of one checked encoding, and steps of the header's step dtype.
  void read_entries(char* values, char* steps);

  // Writes the positions of the values of each checked delta that is not raw, and returns where
  // each blob's values lie. Values under Predictor::kBase are still distances.
  std::vector<char*> list_changes(std::span<uint32_t* const> places);

 private:
  struct Blob {
    Header header;
    Sections at;
    char* data;
    uint64_t last_word;
    char* values = nullptr;
  };

  // The blobs of one dtype.
  struct Group {
    std::vector<size_t> items;
    std::vector<Payload> payloads;  // Payloads of version 2 are empty until they are decoded.
    const void* located = nullptr;
  };

  void decode(Group& group, int width, uint64_t* faults);
  void copy_places();
  void locate();
  void check_all(std::span<const Operand* const> bases);
  std::vector<Job> jobs_for(std::span<const Operand* const> tensors);
  Batch batch_of(Dtype dtype, const Group& group, std::span<const Operand* const> tensors) const;
  void check_base(const Blob& blob, const Operand& base, uint64_t base_checksum) const;

  const Kernels& kernels_;
  Context& context_;
  std::deque<Blob> blobs_;
  std::map<Dtype, Group> groups_;
  std::deque<Batch> batches_;  // Kept alive for the jobs.
  size_t last_checked_ = 0;
  // The results of the checks lie side by side on the device, so that they cost one wait: a Reach
  // for each blob in the order of the groups, a fault for each blob in that order, each blob's
  // checksum, and then each base's checksum.
  uint64_t* check_results_ = nullptr;
};

void check_dense_size(const Header& header, int64_t max_bytes);

}  // namespace rle::blob
