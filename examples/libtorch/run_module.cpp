// Runs the module that save_module.py wrote, and checks its results.
#include <ATen/ops/tensor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: run_module MODULE.pt\n";
    return 2;
  }
  const at::Tensor x = at::tensor({7, 7, 7, 0, 0, 5});
  const auto results = torch::jit::load(argv[1]).forward({x}).toTuple();
  const at::Tensor lengths = results->elements()[0].toTensor();
  const at::Tensor decoded = results->elements()[1].toTensor();
  std::cout << "lengths:\n" << lengths << '\n';
  return lengths.equal(at::tensor({3, 2, 1})) && decoded.equal(x) ? 0 : 1;
}
