#include "server/index/storage/label_format.h"

#include "common/status_macros.h"

namespace clserve {
namespace {

// Joins small writes into large ones, and remembers the first error.
class ArrayWriter {
 public:
  explicit ArrayWriter(ByteSink sink) : sink_(sink) {}

  void Add(absl::string_view bytes) {
    constexpr size_t kChunkBytes = 512 * kKiB;
    buffer_.append(bytes.data(), bytes.size());
    array_bytes_ += bytes.size();
    if (buffer_.size() >= kChunkBytes) Flush();
  }
  template <typename T>
  void AddNumber(T value) {
    Add({reinterpret_cast<const char*>(&value), sizeof(value)});
  }
  // Returns the size of what was added since the last call.
  size_t EndArray() { return std::exchange(array_bytes_, 0); }
  absl::Status Finish() {
    Flush();
    return status_;
  }

 private:
  void Flush() {
    if (status_.ok() && !buffer_.empty())
      status_ = sink_({nullptr, buffer_.data(), buffer_.size()});
    buffer_.clear();
  }

  const ByteSink sink_;
  std::string buffer_;
  size_t array_bytes_ = 0;
  absl::Status status_;
};

// Gives the series of one name in a piece's labels, or null if they lack it.
using SeriesOfPiece = absl::FunctionRef<const Series*(const RowLabels&)>;

// The strings of a row, as a range of their numbers.
std::pair<int64_t, int64_t> StringsOf(const Series* series, int64_t row) {
  if (series == nullptr) return {0, 0};
  return series->type == SeriesType::kStringList ? series->ListAt(row) : std::pair(row, row + 1);
}

void PackSeries(std::span<const LabelPiece> pieces, SeriesType type, SeriesOfPiece series_of,
                ArrayWriter& out, stored::SeriesLayout& layout) {
  // Writes one array, of which `write_row` gives each row's part.
  const auto write_array = [&](const auto& write_row) {
    for (const LabelPiece& piece : pieces) {
      const Series* series = series_of(*piece.labels);
      piece.rows.ForEach([&](int64_t row) { write_row(series, row); });
    }
    return out.EndArray();
  };
  layout.set_type(static_cast<int>(type));
  if (std::ranges::any_of(pieces, [&](const LabelPiece& piece) {
        const Series* series = series_of(*piece.labels);
        return series == nullptr || series->present.size() != 0;
      })) {
    layout.set_present(write_array([&](const Series* series, int64_t row) {
      out.AddNumber<bool>(series != nullptr && series->Has(row));
    }));
  }
  if (type != SeriesType::kString && type != SeriesType::kStringList) {
    layout.set_values(write_array([&](const Series* series, int64_t row) {
      if (type == SeriesType::kBool) return out.AddNumber(series != nullptr && series->BoolAt(row));
      // This copies the bits of a float64 too.
      out.AddNumber<int64_t>(series == nullptr ? 0 : series->Int64At(row));
    }));
    return;
  }
  layout.set_values(write_array([&](const Series* series, int64_t row) {
    for (auto [i, end] = StringsOf(series, row); i < end; ++i) out.Add(series->StringAt(i));
  }));
  int64_t text_end = 0;
  layout.set_string_ends(write_array([&](const Series* series, int64_t row) {
    if (series == nullptr && type == SeriesType::kString) out.AddNumber(text_end);
    for (auto [i, end] = StringsOf(series, row); i < end; ++i) {
      out.AddNumber(text_end += std::ssize(series->StringAt(i)));
    }
  }));
  if (type == SeriesType::kString) return;
  int64_t list_end = 0;
  layout.set_list_ends(write_array([&](const Series* series, int64_t row) {
    const auto [begin, end] = StringsOf(series, row);
    out.AddNumber(list_end += end - begin);
  }));
}

// Writes the rows' integer ids if `ids` is set and they have any, and otherwise their numbers.
void PackIntegers(std::span<const LabelPiece> pieces, bool ids, ArrayWriter& out,
                  stored::SeriesLayout& layout) {
  for (const LabelPiece& piece : pieces) {
    const RowLabels& labels = *piece.labels;
    piece.rows.ForEach([&](int64_t row) {
      out.AddNumber(ids && labels.ids ? labels.ids->Int64At(row) : labels.NumberAt(row));
    });
  }
  layout.set_type(static_cast<int>(SeriesType::kInt64));
  layout.set_values(out.EndArray());
}

// The first and the last of the rows' numbers. Without rows, 0 and -1.
std::pair<int64_t, int64_t> FirstAndLastNumber(std::span<const LabelPiece> pieces) {
  std::pair<int64_t, int64_t> range = {0, -1};
  for (const LabelPiece& piece : pieces) {
    if (piece.rows.count() == 0) continue;
    int64_t first = 0;
    int64_t last = piece.rows.size() - 1;
    while (!piece.rows.Contains(first)) ++first;
    while (!piece.rows.Contains(last)) --last;
    if (range.second < 0) range.first = piece.labels->NumberAt(first);
    range.second = piece.labels->NumberAt(last);
  }
  return range;
}

// In the order in which they are stored.
std::vector<const stored::SeriesLayout*> SeriesOf(const stored::LabelLayout& layout) {
  std::vector<const stored::SeriesLayout*> all;
  if (layout.has_numbers()) all.push_back(&layout.numbers());
  if (layout.has_ids()) all.push_back(&layout.ids());
  for (const stored::SeriesLayout& attribute : layout.attributes()) all.push_back(&attribute);
  return all;
}

bool NumbersRise(const Series& numbers) {
  int64_t previous = -1;
  for (int64_t row = 0; row < numbers.rows; ++row) {
    if (numbers.Int64At(row) <= previous) return false;
    previous = numbers.Int64At(row);
  }
  return numbers.rows == 0 || IsRowNumber(previous);
}

}  // namespace

LabelPiece LabelPiece::Whole(RowLabels labels) {
  RowSet rows = RowSet::All(labels.rows);
  return {std::make_shared<const RowLabels>(std::move(labels)), std::move(rows)};
}

int64_t CountRows(std::span<const LabelPiece> pieces) {
  int64_t rows = 0;
  for (const LabelPiece& piece : pieces) rows += piece.rows.count();
  return rows;
}

absl::Status CheckLabelsCover(std::span<const LabelPiece> pieces, int64_t rows) {
  if (pieces.empty() || CountRows(pieces) == rows) return absl::OkStatus();
  return Invalid("the labels cover ", CountRows(pieces), " rows, and the points have ", rows);
}

LabelKinds LabelKinds::Of(std::span<const LabelPiece> pieces) {
  LabelKinds kinds;
  for (const LabelPiece& piece : pieces) {
    if (piece.labels->ids) kinds.ids = piece.labels->ids->type;
    for (const auto& [name, series] : piece.labels->attributes)
      kinds.attributes[name] = series.type;
  }
  return kinds;
}

size_t PackedSizeBound(std::span<const LabelPiece> pieces) {
  // Any row may need a number, an id, and a place in each attribute with a mark for its absence.
  constexpr size_t kPlaceBytes = sizeof(int64_t) + 1;
  size_t bytes = CountRows(pieces) * (2 + LabelKinds::Of(pieces).attributes.size()) * kPlaceBytes;
  const auto add_text = [&](const Series& series) {
    if (series.string_count() > 0) bytes += series.values.size();
    if (series.type == SeriesType::kStringList) bytes += series.string_ends.size();
  };
  for (const LabelPiece& piece : pieces) {
    if (piece.labels->ids) add_text(*piece.labels->ids);
    for (const auto& [name, series] : piece.labels->attributes) add_text(series);
  }
  return bytes;
}

absl::StatusOr<stored::LabelLayout> PackLabels(std::span<const LabelPiece> pieces,
                                               const LabelKinds& kinds, ByteSink sink) {
  stored::LabelLayout layout;
  ArrayWriter out(sink);
  if (const auto [first, last] = FirstAndLastNumber(pieces);
      last - first + 1 == CountRows(pieces)) {
    layout.set_first_number(first);
  } else {
    PackIntegers(pieces, /*ids=*/false, out, *layout.mutable_numbers());
  }
  if (kinds.ids == SeriesType::kInt64) {
    PackIntegers(pieces, /*ids=*/true, out, *layout.mutable_ids());
  } else if (kinds.ids) {
    const auto ids_of = [](const RowLabels& labels) { return labels.ids ? &*labels.ids : nullptr; };
    PackSeries(pieces, *kinds.ids, ids_of, out, *layout.mutable_ids());
  }
  for (const auto& [name, type] : kinds.attributes) {
    const auto attribute_of = [&name = name](const RowLabels& labels) {
      const auto found = labels.attributes.find(name);
      return found == labels.attributes.end() ? nullptr : &found->second;
    };
    stored::SeriesLayout& attribute = *layout.add_attributes();
    attribute.set_name(name);
    PackSeries(pieces, type, attribute_of, out, attribute);
  }
  RETURN_IF_ERROR(out.Finish());
  return layout;
}

absl::Status PackIntegerIds(std::span<const LabelPiece> pieces, ByteSink sink) {
  ArrayWriter out(sink);
  stored::SeriesLayout unused;
  PackIntegers(pieces, /*ids=*/true, out, unused);
  return out.Finish();
}

absl::Status CheckLabelLayout(const stored::LabelLayout& layout, size_t bytes) {
  constexpr int kInt64 = static_cast<int>(SeriesType::kInt64);
  const auto is_whole = [](const stored::SeriesLayout& series, SeriesType type) {
    return series.type() == static_cast<int>(type) && series.present() == 0;
  };
  bool sound = IsRowNumber(layout.first_number()) &&
               (!layout.has_numbers() || is_whole(layout.numbers(), SeriesType::kInt64)) &&
               (!layout.has_ids() || is_whole(layout.ids(), SeriesType::kInt64) ||
                is_whole(layout.ids(), SeriesType::kString));
  for (const stored::SeriesLayout* series : SeriesOf(layout)) {
    sound &=
        series->type() >= kInt64 && series->type() <= static_cast<int>(SeriesType::kStringList);
    for (const uint64_t size :
         {series->present(), series->values(), series->string_ends(), series->list_ends()}) {
      sound &= size <= bytes;
      bytes -= size;
    }
  }
  return sound && bytes == 0 ? absl::OkStatus()
                             : absl::DataLossError("its labels have an impossible layout");
}

void DescribeLabels(const stored::LabelLayout& layout, IndexInfo& info) {
  info.has_ids |= layout.has_ids();
  info.has_string_ids |= layout.ids().type() == static_cast<int>(SeriesType::kString);
  for (const stored::SeriesLayout& attribute : layout.attributes()) {
    info.attribute_types[attribute.name()] = static_cast<SeriesType>(attribute.type());
  }
}

absl::StatusOr<RowLabels> UnpackLabels(const stored::LabelLayout& layout, int64_t rows,
                                       const Bytes& data) {
  RETURN_IF_ERROR(CheckLabelLayout(layout, data.size()));
  RowLabels labels{.rows = rows, .first_number = layout.first_number()};
  size_t offset = 0;
  const auto take = [&](size_t size) {
    return data.Sub(std::exchange(offset, offset + size), size);
  };
  for (const stored::SeriesLayout* sizes : SeriesOf(layout)) {
    Series& series = sizes == &layout.numbers() ? labels.numbers.emplace()
                     : sizes == &layout.ids()   ? labels.ids.emplace()
                                                : labels.attributes[sizes->name()];
    series = {static_cast<SeriesType>(sizes->type()),
              rows,
              take(sizes->present()),
              take(sizes->values()),
              take(sizes->string_ends()),
              take(sizes->list_ends())};
    RETURN_IF_ERROR(series.Validate());
  }
  if (!labels.numbers) return labels;
  if (!NumbersRise(*labels.numbers)) return absl::DataLossError("its rows' numbers do not rise");
  if (rows > 0) labels.first_number = labels.numbers->Int64At(0);
  return labels;
}

}  // namespace clserve
