#include "server/ops/knn/radius/solo_walk.h"

#include "server/ops/primitives/grids.h"

namespace clserve::knn {
namespace {

constexpr size_t kNoteBytes = 2 * sizeof(uint32_t);

bool SuitsSoloWalk(const DeviceFacts& facts, const Space& space) {
  // The query stays in registers.
  constexpr int64_t kMostDims = 4;
  // A page is walked in one launch, which powers would make far longer than a tile.
  return HasGpuShape(facts) && space.d <= kMostDims && space.rule().term != P_NORM;
}

Program SoloProgram(const char* file, const Tree& tree, const SearchTask& task) {
  return task.ReadingQueries(tree.space.MakeProgram(file))
      .Define("DIMS", tree.space.d)
      .Define("LEAF", tree.shape.leaf_size);
}

Grid SoloGrid(const SearchTask& task) {
  return {CeilDiv<size_t>(task.queries.count, kNotingGroup), kNotingGroup};
}

// Walks the queries in `order`. It adds to the sink's tallies only if the sink has no lists.
absl::StatusOr<WalkNotes> WalkInOrder(CommandQueue& queue, const Source& source,
                                      const std::shared_ptr<const Tree>& tree,
                                      const SearchTask& task, const Sink& sink, const Buffer& order,
                                      bool takes_notes) {
  const auto count = static_cast<uint32_t>(task.queries.count);
  const Grid grid = SoloGrid(task);
  WalkNotes walked{tree, task};
  if (takes_notes) {
    ASSIGN_OR_RETURN(walked.notes,
                     queue.Allocate(grid.groups * kNotingGroup * kNotesPerQuery * kNoteBytes));
  }
  QueuedWalk walk;
  ASSIGN_OR_RETURN(walk.unfinished, queue.Allocate(count * sizeof(uint32_t)));
  ASSIGN_OR_RETURN(walk.unfinished_count, queue.Upload(std::vector<uint32_t>{0}));
  RETURN_IF_ERROR(sink.Launch(queue, SoloProgram("knn/radius/solo_walk.cl", *tree, task),
                              "WalkWithinSolo", grid, source, tree->shape, tree->points, tree->rows,
                              tree->boxes, task.coordinates(), order, count, walked.notes,
                              walk.unfinished, walk.unfinished_count));
  ASSIGN_OR_RETURN(walked.given_up, walk.Wait(queue));
  return walked;
}

absl::Status ExpandNotes(CommandQueue& queue, const Source& source, const WalkNotes& walked,
                         const SearchTask& task, const Sink& sink) {
  const Tree& tree = *walked.tree;
  Program program = SoloProgram("knn/radius/expand_notes.cl", tree, task);
  program.Define("WITH_SUMS", sink.entries ? 1 : 0);
  return sink.Launch(queue, program, "ExpandNotes", SoloGrid(task), source, tree.points, tree.rows,
                     task.coordinates(), walked.notes);
}

}  // namespace

size_t NoteBytesPerQuery(const DeviceFacts& facts, const Space& space) {
  if (!SuitsSoloWalk(facts, space)) return 0;
  const size_t query = space.row_bytes() + space.d * space.CoordinateBytes(/*residuals=*/true);
  return query + kNotesPerQuery * kNoteBytes + sizeof(uint32_t);
}

absl::StatusOr<GivenUp> WalkSolo(CommandQueue& queue, const Source& source,
                                 const std::shared_ptr<const Tree>& tree, const SearchTask& task,
                                 const Sink& sink, WalkNotes* kept) {
  const bool makes_lists = sink.numbers.entry_capacity > 0;
  WalkNotes walked;
  if (makes_lists && kept != nullptr && kept->tree == tree) {
    walked = *kept;
  } else {
    ASSIGN_OR_RETURN(const Buffer order, OrderByLeaf(queue, *tree, task));
    // Queries that are too few to be put in order are also too few to fill the device.
    const bool suits = order && SuitsSoloWalk(queue.facts(), tree->space) &&
                       sink.numbers.bins == 1 &&
                       (tree->shape.leaf_size == 16 || tree->shape.leaf_size == 32);
    if (!suits) return GivenUp{order, task.queries.count};
    const bool keeps = !makes_lists && kept != nullptr && kept->tree == nullptr;
    ASSIGN_OR_RETURN(walked,
                     WalkInOrder(queue, source, tree, task, sink, order, makes_lists || keeps));
    if (keeps) *kept = walked;
  }
  if (makes_lists) RETURN_IF_ERROR(ExpandNotes(queue, source, walked, task, sink));
  return walked.given_up;
}

}  // namespace clserve::knn
