#include "server/ops/knn/radius/make_lists.h"

#include "server/opencl/device.h"
#include "server/ops/knn/radius/sort_lists.h"
#include "server/values/value_builder.h"

namespace clserve::knn {
namespace {

// Where kernels write one page of an output: straight into it, if it is on the device.
struct Destination {
  static absl::StatusOr<Destination> Of(CommandQueue& queue, const ValueBuilder& output,
                                        const ListPage& page) {
    if (output.spec().elements() == 0) return Destination{};
    if (output.buffer())
      return Destination{output.buffer(), static_cast<uint64_t>(page.first_entry)};
    ASSIGN_OR_RETURN(const Buffer part, queue.Allocate(page.length * SizeOf(output.spec().dtype)));
    return Destination{part};
  }

  // Copies the page to the output, unless it is there already.
  absl::Status Deliver(CommandQueue& queue, const ValueBuilder& output,
                       const ListPage& page) const {
    if (!buffer || output.buffer()) return absl::OkStatus();
    const size_t bytes = SizeOf(output.spec().dtype);
    return output.Write(queue, page.first_entry * bytes, buffer, page.length * bytes);
  }

  // Null if the output is not wanted.
  Buffer buffer = {};
  // The place of the page's first entry in `buffer`.
  uint64_t first = 0;
};

class ListMaker {
 public:
  ListMaker(CountedPairs& counted, const SearchSpec& spec, const RadiusTerms& terms,
            int64_t page_entries)
      : counted_(counted),
        queue_(counted.queue),
        spec_(spec),
        terms_(terms),
        page_entries_(page_entries) {}

  absl::Status Make(std::vector<ValuePtr>& outputs) {
    const int64_t total = counted_.pairs;
    const size_t limit = counted_.has_room_on_device ? SIZE_MAX : 0;
    ASSIGN_OR_RETURN(const ValueBuilder positions,
                     ValueBuilder::Create(queue_, {DataType::kInt64, {total}}, limit));
    ASSIGN_OR_RETURN(const ValueBuilder distances,
                     ValueBuilder::Create(
                         queue_, {spec_.space.type, {terms_.with_distances ? total : 0}}, limit));

    for (const ListPage& whole : counted_.pages) {
      ASSIGN_OR_RETURN(const std::vector<ListPage> pages, CutToFit(whole));
      for (const ListPage& page : pages) {
        if (page.length == 0) continue;
        if (page.first_query > 0) RETURN_IF_ERROR(queue_.EndTile());
        RETURN_IF_ERROR(MakePage(page, positions, distances));
      }
    }
    RETURN_IF_ERROR(CheckEnds());

    ASSIGN_OR_RETURN(const ValuePtr found, positions.Build(queue_));
    ASSIGN_OR_RETURN(outputs.emplace_back(), IndicesOf(queue_, counted_.search.snapshot(), found));
    if (terms_.with_distances) {
      ASSIGN_OR_RETURN(outputs.emplace_back(), distances.Build(queue_));
    }
    if (terms_.with_positions) outputs.push_back(found);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::vector<ListPage>> CutToFit(const ListPage& page) const {
    if (page.length <= page_entries_) return std::vector{page};
    const Tensor offsets = Tensor::Allocate({DataType::kInt64, {page.queries + 1}});
    RETURN_IF_ERROR(
        counted_.offsets->ReadInto(queue_, page.first_query * sizeof(int64_t), offsets.data));
    RETURN_IF_ERROR(queue_.Finish());
    return CutPage(page, offsets.As<int64_t>(), page_entries_);
  }

  // Makes the lists of one page, and writes them to the outputs.
  absl::Status MakePage(ListPage page, const ValueBuilder& positions,
                        const ValueBuilder& distances) {
    const size_t offset_bytes = (page.queries + 1) * sizeof(int64_t);
    ASSIGN_OR_RETURN(page.offsets, queue_.Allocate(offset_bytes));
    RETURN_IF_ERROR(counted_.offsets->CopyTo(queue_, page.first_query * sizeof(int64_t),
                                             offset_bytes, page.offsets));
    ASSIGN_OR_RETURN(const Destination of_positions, Destination::Of(queue_, positions, page));
    ASSIGN_OR_RETURN(Sink sink, counted_.SinkOf(spec_.space, page.first_query, page.queries));
    // Each query's tally goes from where its list starts to where it ends.
    ASSIGN_OR_RETURN(sink.tallies, queue_.Allocate(page.queries * sizeof(int64_t)));
    RETURN_IF_ERROR(queue_.Copy(page.offsets, 0, sink.tallies, 0, page.queries * sizeof(int64_t)));

    if (!terms_.sorted && !terms_.with_distances && !sink.log) {
      sink.positions = of_positions.buffer;
      RETURN_IF_ERROR(SearchAgain(page, sink, of_positions.first));
      return of_positions.Deliver(queue_, positions, page);
    }
    ASSIGN_OR_RETURN(page.entries, queue_.Allocate(page.length * spec_.space.neighbour_bytes()));
    sink.entries = page.entries;
    RETURN_IF_ERROR(sink.log ? ReplayLog(page, sink) : SearchAgain(page, sink, 0));
    if (terms_.sorted) {
      // Places that were never filled could take very long to sort.
      RETURN_IF_ERROR(CheckEnds());
      RETURN_IF_ERROR(SortLists(queue_, ListsProgram(), page));
    }
    ASSIGN_OR_RETURN(const Destination of_distances, Destination::Of(queue_, distances, page));
    const auto length = static_cast<uint64_t>(page.length);
    RETURN_IF_ERROR(queue_.Launch(ListsProgram(), "ReportEntries",
                                  ElementGrid(queue_.facts(), length), page.entries, length,
                                  static_cast<uint32_t>(spec_.DeviceReport()), of_positions.buffer,
                                  of_positions.first, of_distances.buffer, of_distances.first));
    RETURN_IF_ERROR(of_positions.Deliver(queue_, positions, page));
    return of_distances.Deliver(queue_, distances, page);
  }

  absl::Status ReplayLog(const ListPage& page, const Sink& sink) const {
    const auto logged = static_cast<uint32_t>(counted_.pairs);
    return queue_.Launch(ListsProgram(), "ReplayLog", ElementGrid(queue_.facts(), logged), sink.log,
                         logged, static_cast<uint32_t>(page.first_query),
                         static_cast<uint32_t>(page.queries), page.offsets, sink.tallies,
                         page.entries);
  }

  // Fills the page's lists, each in any order, from place `first` of the sink's buffer on.
  absl::Status SearchAgain(const ListPage& page, Sink sink, uint64_t first) {
    sink.numbers.first_entry = page.first_entry - first;
    sink.numbers.entry_capacity = first + page.length;
    RETURN_IF_ERROR(counted_.search.Find(page.first_query, page.queries, sink, page.notes));
    if (!differs_) {
      ASSIGN_OR_RETURN(differs_, queue_.Upload(std::vector<uint32_t>{0}));
    }
    return queue_.Launch(ListsProgram(), "CompareEnds", ElementGrid(queue_.facts(), page.queries),
                         page.offsets, sink.tallies, static_cast<uint32_t>(page.queries), differs_);
  }

  // Fails unless searching again found as many pairs as were counted. A client may have changed its
  // shared memory in between.
  absl::Status CheckEnds() const {
    if (!differs_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<uint32_t> differs, queue_.Fetch<uint32_t>(differs_, 1));
    if (differs[0] == 0) return absl::OkStatus();
    return absl::FailedPreconditionError("the points or the queries changed during the call");
  }

  Program ListsProgram() const {
    return spec_.space.Reporting(spec_.space.MakeProgram("knn/radius/lists.cl"));
  }

  CountedPairs& counted_;
  CommandQueue& queue_;
  const SearchSpec& spec_;
  const RadiusTerms& terms_;
  const int64_t page_entries_;
  // The flag of CompareEnds, once a page has been searched again.
  Buffer differs_;
};

}  // namespace

absl::StatusOr<Sink> CountedPairs::SinkOf(const Space& space, int64_t first, int64_t count) const {
  Sink of_page = sink;
  of_page.numbers.first_logged_query = static_cast<uint32_t>(first);
  if (!limits) return of_page;
  const std::span<const double> own = limits->As<double>().subspan(first, count);
  ASSIGN_OR_RETURN(of_page.query_limits, UploadLimits(queue, space, {own.begin(), own.end()}));
  return of_page;
}

absl::Status MakeLists(CountedPairs& counted, const SearchSpec& spec, const RadiusTerms& terms,
                       int64_t page_entries, std::vector<ValuePtr>& outputs) {
  return ListMaker(counted, spec, terms, page_entries).Make(outputs);
}

}  // namespace clserve::knn
