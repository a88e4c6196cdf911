// Each thread looks up the bits of its patch column by column, and writes them row by row.
#include "cuda/coco/kernels.h"
#include "cuda/coco/patches.h"
#include "cuda/staging.h"

namespace rle::cuda {
namespace {

template <int kColumns>
struct DrawPatchKernel {
  coco::MaskList masks;
  Patches<kColumns> patches;
  int64_t height;
  uint8_t* pixels;

  // The bits of the 32 pixels from `first` on, before which no run may end.
  RLE_DEVICE static uint32_t word_of(const coco::Runs& runs, int64_t first) {
    const auto bits_below = [first](int64_t edge) {
      return static_cast<uint32_t>((uint64_t{1} << clamped<int64_t>(edge - first, 0, kPatchRows)) -
                                   1);
    };
    uint32_t word = 0;
    RLE_NO_UNROLL
    for (int64_t run = 0; run < runs.count && runs.begin(run) < first + kPatchRows; ++run) {
      word |= bits_below(runs.end(run)) & ~bits_below(runs.begin(run));
    }
    return word;
  }

  RLE_DEVICE void operator()(int64_t index) const {
    const Patch patch = patches[index];
    coco::Runs runs = masks[patch.mask];
    uint32_t words[kColumns];
    RLE_UNROLL
    for (int lane = 0; lane < kColumns; ++lane) {
      const int64_t first = (patch.column + lane) * height + patch.row();
      runs = runs.from(first);
      words[lane] = word_of(runs, first);
    }

    const auto rows = static_cast<int>(lesser<int64_t>(kPatchRows, height - patch.row()));
    RLE_NO_UNROLL
    for (int row = 0; row < rows; ++row) {
      uint8_t* out =
          pixels + (patch.mask * height + patch.row() + row) * patches.width + patch.column;
      if constexpr (kColumns == 1) {
        *out = words[0] >> row & 1;
      } else {
        Vector vector{};
        RLE_UNROLL
        for (int lane = 0; lane < kColumns; ++lane) {
          set_lane(vector, lane, static_cast<uint8_t>(words[lane] >> row & 1));
        }
        store_vector(out, vector);
      }
    }
  }
};

}  // namespace

void CudaCocoKernels::decode(Context& context, const coco::MaskList& masks, int64_t height,
                             int64_t width, uint8_t* pixels) const {
  const auto draw = [&]<int kColumns>(Patches<kColumns> patches) {
    for_each_index(context, masks.count * patches.per_mask(),
                   DrawPatchKernel<kColumns>{masks, patches, height, pixels});
  };
  const int64_t bands = ceil_div(height, kPatchRows);
  if (width % kLanes<uint8_t> == 0 && starts_vector(pixels)) {
    draw(Patches<kLanes<uint8_t>>{bands, width});
  } else {
    draw(Patches<1>{bands, width});
  }
}

}  // namespace rle::cuda
