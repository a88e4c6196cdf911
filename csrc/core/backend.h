#pragma once

#include "core/macros.h"

namespace rle {

class TopkKernels;
class RunKernels;
class SegmentKernels;
class MapKernels;
namespace blob {
class Kernels;
}
namespace coco {
class Kernels;
}

// The kernels of one kind of device, by family. Operators are written once against these.
struct Backend {
  const RunKernels& runs;
  const blob::Kernels& blobs;
  const TopkKernels& topk;
  const coco::Kernels& coco;
  const SegmentKernels& segments;
  const MapKernels& maps;
  bool waits = false;  // Whether the host must wait to see a result, such as a check's.
};

enum class DeviceKind : bool { kCpu, kCuda };

// Sends tensors of that kind to `backend`, which must outlive every call. The CUDA library calls
// this as it loads.
RLE_EXPORT void install_backend(DeviceKind kind, const Backend& backend);

}  // namespace rle
