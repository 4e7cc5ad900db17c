#include "server/ops/primitives/gather.h"

#include <atomic>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "common/parallel.h"
#include "server/base/thread_pool.h"
#include "server/opencl/device.h"
#include "server/ops/primitives/grids.h"

namespace clserve {
namespace {

// One thread fetches scattered rows at a few GB/s, so this many bytes repay waking another. Each
// thread has a command queue, and with it a ring of staging memory.
constexpr size_t kBytesPerFetchingThread = kMiB;
// Consecutive bytes arrive faster.
constexpr size_t kBytesPerStreamingThread = 4 * kMiB;
constexpr size_t kMaxFetchingThreads = 12;
// A thread gathers this much at a time, which then crosses the bus as one copy.
constexpr size_t kBytesInRun = 2 * kMiB;

Program GatherProgram(size_t unit_bytes) {
  const char* unit = unit_bytes == 16  ? "uint4"
                     : unit_bytes == 8 ? "ulong"
                     : unit_bytes == 4 ? "uint"
                     : unit_bytes == 2 ? "ushort"
                                       : "uchar";
  return Program("primitives/gather.cl").Define("UNIT", unit);
}

absl::Status MoveRows(CommandQueue& queue, const Buffer& full, const Buffer& packed,
                      size_t row_bytes, const RowList& list, bool scatters) {
  const size_t unit_bytes = row_bytes % 16 == 0 ? 16 : row_bytes % 4 == 0 ? 4 : 1;
  const uint64_t row_units = row_bytes / unit_bytes;
  const uint64_t units = row_units * list.count;
  return queue.Launch(GatherProgram(unit_bytes), "MoveRows", ElementGrid(queue.facts(), units),
                      full, packed, list.which, static_cast<uint32_t>(list.first),
                      static_cast<uint64_t>(list.first_row), row_units, units, uint32_t{scatters});
}

size_t FetchingThreads(size_t bytes, size_t bytes_per_thread) {
  return std::min(ThreadsFor(bytes, bytes_per_thread), kMaxFetchingThreads);
}

// Starting a dozen threads can take as long as their fetch, so they are kept.
ThreadPool& FetchingPool() {
  constexpr size_t kFetchesAtOnce = 8;
  static ThreadPool pool(kFetchesAtOnce * kMaxFetchingThreads);
  return pool;
}

// Shares out `items` among threads, each with a command queue that it finishes. They take up to
// `most_in_run` at a time, so one that wakes late or runs slowly takes fewer.
absl::Status OnQueuesOfTheirOwn(
    Device& device, size_t threads, size_t items, size_t most_in_run,
    absl::FunctionRef<absl::Status(CommandQueue&, size_t begin, size_t end)> work) {
  const size_t run = std::min(CeilDiv(items, threads), most_in_run);
  std::atomic<size_t> next = 0;
  const auto take_runs = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Device::QueueLoan own, device.BorrowQueue());
    for (size_t begin = next.fetch_add(run); begin < items; begin = next.fetch_add(run)) {
      RETURN_IF_ERROR(work(*own, begin, std::min(begin + run, items)));
    }
    return own->Finish();
  };
  std::vector<std::future<absl::Status>> outcomes;
  // However this function is left, the threads must be done with its arguments.
  const absl::Cleanup wait = [&] {
    for (const auto& outcome : outcomes) {
      if (outcome.valid()) outcome.wait();
    }
  };
  for (size_t thread = 1; thread < threads; ++thread) {
    auto task = std::make_shared<std::packaged_task<absl::Status()>>(take_runs);
    outcomes.push_back(task->get_future());
    FetchingPool().Post([task = std::move(task)] { (*task)(); });
  }
  absl::Status status = take_runs();
  for (auto& outcome : outcomes) status.Update(outcome.get());
  return status;
}

// Writes `rows` of `matrix` to `target`, from its row `first_place` on.
absl::Status WriteRows(CommandQueue& queue, const Bytes& matrix, size_t row_bytes,
                       std::span<const uint32_t> rows, const Buffer& target, size_t first_place) {
  std::vector<Bytes> pieces;
  pieces.reserve(rows.size());
  for (const uint32_t row : rows) {
    pieces.emplace_back(nullptr, matrix.data() + row * row_bytes, row_bytes);
  }
  // They are staged before this returns, so nothing need keep them alive.
  return queue.Gather(pieces, target, first_place * row_bytes);
}

absl::StatusOr<Buffer> FetchFromHost(CommandQueue& queue, const Bytes& matrix, size_t row_bytes,
                                     std::span<const uint32_t> rows) {
  ASSIGN_OR_RETURN(Buffer target, queue.Allocate(rows.size() * row_bytes));
  const size_t threads = FetchingThreads(target.size(), kBytesPerFetchingThread);
  // Other queues are about to write to the buffer, so this one must be done with it.
  if (threads > 1) RETURN_IF_ERROR(queue.Finish());
  const auto write = [&](CommandQueue& own, size_t begin, size_t end) {
    return WriteRows(own, matrix, row_bytes, rows.subspan(begin, end - begin), target, begin);
  };
  const size_t most_in_run = std::max<size_t>(kBytesInRun / row_bytes, 1);
  RETURN_IF_ERROR(threads > 1
                      ? OnQueuesOfTheirOwn(queue.device(), threads, rows.size(), most_in_run, write)
                      : write(queue, 0, rows.size()));
  return target;
}

absl::StatusOr<Buffer> GatherOnDevice(CommandQueue& queue, const Buffer& matrix, size_t row_bytes,
                                      int64_t first_row, std::span<const uint32_t> rows) {
  ASSIGN_OR_RETURN(const Buffer which, queue.Upload(std::vector(rows.begin(), rows.end())));
  return GatherRows(queue, matrix, row_bytes, {which, 0, std::ssize(rows), first_row});
}

}  // namespace

absl::StatusOr<Buffer> GatherRows(CommandQueue& queue, const Buffer& full, size_t row_bytes,
                                  const RowList& list) {
  ASSIGN_OR_RETURN(Buffer packed, queue.Allocate(list.count * row_bytes));
  RETURN_IF_ERROR(MoveRows(queue, full, packed, row_bytes, list, /*scatters=*/false));
  return packed;
}

absl::Status ScatterRows(CommandQueue& queue, const Buffer& packed, size_t row_bytes,
                         const RowList& list, const Buffer& full) {
  return MoveRows(queue, full, packed, row_bytes, list, /*scatters=*/true);
}

absl::StatusOr<Buffer> FetchRows(CommandQueue& queue, Value& matrix, int64_t first_row,
                                 std::span<const uint32_t> rows) {
  const size_t row_bytes = matrix.spec().shape[1] * SizeOf(matrix.spec().dtype);
  const std::variant<Bytes, Buffer> place = matrix.NearestTo(queue.device());
  if (const auto* host = std::get_if<Bytes>(&place)) {
    const size_t skipped = first_row * row_bytes;
    return FetchFromHost(queue, host->Sub(skipped, host->size() - skipped), row_bytes, rows);
  }
  const auto& buffer = std::get<Buffer>(place);
  if (&buffer.device() == &queue.device()) {
    return GatherOnDevice(queue, buffer, row_bytes, first_row, rows);
  }
  ASSIGN_OR_RETURN(const Device::QueueLoan other, buffer.device().BorrowQueue());
  ASSIGN_OR_RETURN(const Buffer packed, GatherOnDevice(*other, buffer, row_bytes, first_row, rows));
  ASSIGN_OR_RETURN(std::vector<std::byte> relayed, other->Fetch<std::byte>(packed, packed.size()));
  return queue.Upload(std::move(relayed));
}

absl::Status FetchRange(CommandQueue& queue, Value& value, size_t offset, size_t bytes,
                        const Buffer& target, size_t target_offset) {
  const size_t threads = FetchingThreads(bytes, kBytesPerStreamingThread);
  if (!value.IsMapped() || !queue.device().CopiesOverBus() || threads == 1) {
    return value.CopyTo(queue, offset, bytes, target, target_offset);
  }
  // Other queues are about to write to the buffer, so this one must be done with it.
  RETURN_IF_ERROR(queue.Finish());
  return OnQueuesOfTheirOwn(queue.device(), threads, bytes, kBytesPerStreamingThread,
                            [&](CommandQueue& own, size_t begin, size_t end) {
                              return value.CopyTo(own, offset + begin, end - begin, target,
                                                  target_offset + begin);
                            });
}

absl::StatusOr<Buffer> GatherColumns(CommandQueue& queue, const Buffer& source, DataType type,
                                     int64_t rows, std::vector<uint32_t> columns) {
  const auto d = static_cast<uint32_t>(columns.size());
  const uint64_t elements = rows * d;
  ASSIGN_OR_RETURN(const Buffer which, queue.Upload(std::move(columns)));
  ASSIGN_OR_RETURN(Buffer target, queue.Allocate(elements * SizeOf(type)));
  RETURN_IF_ERROR(queue.Launch(GatherProgram(SizeOf(type)), "GatherColumns",
                               ElementGrid(queue.facts(), elements), source, target, which, d,
                               elements));
  return target;
}

}  // namespace clserve
