// What the tests that drive a screen directly share.
#pragma once

#include <cmath>

#include "server/opencl/device.h"
#include "server/ops/knn/rows.h"
#include "tests/support/tensors.h"
#include "tests/support/test_server.h"

namespace clserve::knn {

inline Tensor Repeated(const Tensor& rows, int64_t times) {
  std::vector<std::byte> bytes;
  for (int64_t i = 0; i < times; ++i) {
    bytes.insert(bytes.end(), rows.data.data(), rows.data.data() + rows.data.size());
  }
  return {{rows.spec.dtype, {times * rows.spec.shape[0], rows.spec.shape[1]}},
          Bytes::Own(std::move(bytes))};
}

// Rows near one far point or its opposite, each times a power of ten from `least` to `most`.
template <typename Real>
Tensor FarRows(Random& random, int64_t count, int64_t least, int64_t most) {
  constexpr int64_t kD = 44;
  std::normal_distribution<double> normal;
  std::vector<Real> values;
  for (int64_t row = 0; row < count; ++row) {
    const double factor = (row % 2 == 0 ? 1 : -1) * std::pow(10, RandomInt(random, least, most));
    for (int64_t j = 0; j < kD; ++j)
      values.push_back(factor * (std::sin(j) + 1e-5 * normal(random)));
  }
  return Tensor::Of({count, kD}, std::move(values));
}

class ScreenFixture : public testing::TestWithParam<KernelVariant> {
 protected:
  const DeviceFacts& facts() const { return queue_->facts(); }

  absl::StatusOr<Rows> Upload(const Space& space, const Tensor& rows) {
    ASSIGN_OR_RETURN(const Buffer values, queue_->Allocate(rows.data.size()));
    RETURN_IF_ERROR(queue_->Write(rows.data, values));
    return Rows{space, rows.spec.shape[0], values};
  }

  Random random_{3};
  Budget host_{"the host", 256 * kMiB};
  const std::unique_ptr<Device> device_ =
      Device::Open(SelectDevices("").value().front(), 2 * kGiB, GetParam().device, host_).value();
  const Device::QueueLoan queue_ = device_->BorrowQueue().value();
};

}  // namespace clserve::knn
