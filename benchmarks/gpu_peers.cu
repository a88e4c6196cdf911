// Run-length coding with CUB and with plain Thrust. The caller lends all memory, so no peer pays
// for an allocation, and CUB's never wait for the device. Thrust's also run on the host.
#include <thrust/binary_search.h>
#include <thrust/copy.h>
#include <thrust/execution_policy.h>
#include <thrust/fill.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_output_iterator.h>
#include <thrust/iterator/zip_iterator.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/scatter.h>

#include <cstdint>
#include <cub/device/device_run_length_encode.cuh>
#include <cub/device/device_select.cuh>
#include <stdexcept>
#include <string>
#include <string_view>

// Mirrored by _Job in gpu_peers.py.
struct Job {
  void* dense;
  void* values;
  int32_t* steps;  // Lengths, or indices in place of gaps.
  int32_t* count;  // Where CUB leaves the number of entries.
  char* scratch;
  cudaStream_t stream;
  int64_t scratch_bytes;
  int32_t size;
  int32_t entries;  // Read by decoders, and written by Thrust's encoders.
  int32_t width;
  int32_t on_host;
};

namespace {

// Hands out the job's scratch, which spares Thrust a cudaMalloc for each call.
class Arena {
 public:
  using value_type = char;

  explicit Arena(const Job& job) : next_(job.scratch), left_(job.scratch_bytes) {}

  char* allocate(std::ptrdiff_t bytes) {
    const int64_t taken = (bytes + 255) / 256 * 256;
    if (taken > left_) throw std::runtime_error("too little scratch");
    left_ -= taken;
    next_ += taken;
    return next_ - taken;
  }
  void deallocate(char* /*data*/, size_t /*bytes*/) {}

  int32_t* integers(int64_t count) { return reinterpret_cast<int32_t*>(allocate(count * 4)); }

 private:
  char* next_;
  int64_t left_;
};

template <class T>
struct HasValue {
  __host__ __device__ bool operator()(const thrust::tuple<T, int32_t>& element) const {
    return thrust::get<0>(element) != 0;
  }
};

template <class T>
struct ValueOfRun {
  const T* values;
  __host__ __device__ T operator()(int32_t run) const { return values[run]; }
};

struct Greater {
  __host__ __device__ int32_t operator()(int32_t a, int32_t b) const { return a > b ? a : b; }
};

template <class T>
class Peers {
 public:
  explicit Peers(Job& job) : job_(job), arena_(job) {}

  void run(std::string_view name) {
    if (name == "cub encode") return cub_encode();
    if (name == "cub select") return cub_select();
    if (job_.on_host != 0) return with_thrust(name, thrust::host);
    with_thrust(name, thrust::cuda::par_nosync(arena_).on(job_.stream));
  }

 private:
  using Counter = thrust::counting_iterator<int32_t>;

  T* dense() const { return static_cast<T*>(job_.dense); }
  T* values() const { return static_cast<T*>(job_.values); }
  auto indexed() const { return thrust::make_zip_iterator(dense(), Counter(0)); }
  auto kept() const { return thrust::make_zip_iterator(values(), job_.steps); }
  // Takes the run of each element and stores its value, which spares a pass to gather.
  auto by_run() const {
    return thrust::make_transform_output_iterator(dense(), ValueOfRun<T>{values()});
  }

  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  }

  void cub_encode() const {
    size_t bytes = job_.scratch_bytes;
    check(cub::DeviceRunLengthEncode::Encode(job_.scratch, bytes, dense(), values(), job_.steps,
                                             job_.count, job_.size, job_.stream));
  }

  void cub_select() const {
    size_t bytes = job_.scratch_bytes;
    check(cub::DeviceSelect::If(job_.scratch, bytes, indexed(), kept(), job_.count, job_.size,
                                HasValue<T>{}, job_.stream));
  }

  template <class Policy>
  void with_thrust(std::string_view name, const Policy& policy) {
    const int32_t size = job_.size;
    if (name == "thrust encode") {
      const auto ends =
          thrust::reduce_by_key(policy, dense(), dense() + size,
                                thrust::constant_iterator<int32_t>(1), values(), job_.steps);
      job_.entries = static_cast<int32_t>(ends.first - values());
    } else if (name == "thrust search") {
      int32_t* ends = arena_.integers(job_.entries);
      thrust::inclusive_scan(policy, job_.steps, job_.steps + job_.entries, ends);
      thrust::upper_bound(policy, ends, ends + job_.entries, Counter(0), Counter(size), by_run());
    } else if (name == "thrust spread") {
      int32_t* starts = arena_.integers(job_.entries);
      int32_t* runs = arena_.integers(size);
      thrust::exclusive_scan(policy, job_.steps, job_.steps + job_.entries, starts);
      thrust::fill_n(policy, runs, size, 0);
      thrust::scatter(policy, Counter(0), Counter(job_.entries), starts, runs);
      thrust::inclusive_scan(policy, runs, runs + size, by_run(), Greater{});
    } else if (name == "thrust select") {
      const auto end = thrust::copy_if(policy, indexed(), indexed() + size, kept(), HasValue<T>{});
      job_.entries = static_cast<int32_t>(end - kept());
    } else if (name == "thrust scatter") {
      thrust::fill_n(policy, dense(), size, T{});
      thrust::scatter(policy, values(), values() + job_.entries, job_.steps, dense());
    } else {
      throw std::invalid_argument("no such peer");
    }
  }

  Job& job_;
  Arena arena_;
};

}  // namespace

// Returns null, or what went wrong.
extern "C" __attribute__((visibility("default"))) const char* run_peer(const char* name, Job* job) {
  static std::string error;
  try {
    if (job->width == 1) Peers<uint8_t>(*job).run(name);
    if (job->width == 2) Peers<int16_t>(*job).run(name);
    if (job->width == 4) Peers<int32_t>(*job).run(name);
    if (job->width == 8) Peers<int64_t>(*job).run(name);
    return nullptr;
  } catch (const std::exception& caught) {
    error = caught.what();
    return error.c_str();
  }
}
