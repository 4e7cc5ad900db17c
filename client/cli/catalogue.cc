#include "client/cli/catalogue.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/cli/formats/numbers.h"
#include "client/cli/formats/separation.h"
#include "client/cli/formats/table/cells.h"
#include "client/cli/progress.h"
#include "client/program/text.h"
#include "common/angle_names.h"
#include "common/rows.h"
#include "common/status_macros.h"

namespace clserve::cli {
namespace {

using ColumnTest = std::function<bool(const std::string& name)>;

ColumnTest IsAngle(bool is_latitude) {
  return [is_latitude](const std::string& name) {
    const std::optional<AngleName> angle = ParseAngleName(name);
    return angle && angle->is_latitude == is_latitude;
  };
}

bool IsUsualIdName(const std::string& name) {
  constexpr absl::string_view kNames[] = {"id",   "sourceid", "objectid",   "objid",
                                          "name", "key",      "designation"};
  return absl::c_linear_search(kNames, LettersAndDigits(name));
}

// Finds the columns of one catalogue.
class ColumnFinder {
 public:
  ColumnFinder(TableLayout layout, std::string side)
      : layout_(std::move(layout)), side_(std::move(side)) {
    // A comment that names both coordinates is a header, and no remark.
    for (const std::vector<std::string>& words : layout_.possible_names) {
      if (!absl::c_any_of(words, IsAngle(true)) || !absl::c_any_of(words, IsAngle(false))) continue;
      layout_.names = words;
    }
  }

  // The column that is `given`, or else the one whose name passes `is_usual`, if there is any.
  // `role` ends the name of the flag that gives it.
  absl::StatusOr<std::optional<size_t>> Find(const std::string& given, absl::string_view role,
                                             const ColumnTest& is_usual) const {
    std::vector<size_t> found;
    if (!given.empty()) {
      ASSIGN_OR_RETURN(found, FindColumns({given}, layout_, Flag(role)));
    }
    for (size_t i = 0; i < layout_.names.size() && given.empty(); ++i) {
      if (is_usual(layout_.names[i])) found.push_back(i);
    }
    if (found.size() <= 1) return found.empty() ? std::nullopt : std::optional(found[0]);
    const auto add_name = [&](std::string* list, size_t column) {
      *list += Quoted(NameOf(column));
    };
    return Invalid("any of the columns ", absl::StrJoin(found, ", ", add_name), " may be the ",
                   role, "; pick one with ", Flag(role));
  }

  absl::StatusOr<size_t> FindAngle(const std::string& given, bool is_latitude) const {
    const absl::string_view role = is_latitude ? "lat" : "lon";
    const absl::string_view meaning =
        is_latitude ? "a declination or a latitude" : "a right ascension or a longitude";
    ASSIGN_OR_RETURN(const std::optional<size_t> column, Find(given, role, IsAngle(is_latitude)));
    if (!column) {
      return Invalid("no column is named as ", meaning, "; give its name or number with ",
                     Flag(role));
    }
    if (IsAngle(!is_latitude)(NameOf(*column))) {
      return Invalid(Flag(role), " takes ", meaning, ", and ", Quoted(NameOf(*column)),
                     " is the other coordinate");
    }
    return *column;
  }

  // How to ask for a column: by its name if that is unambiguous, and otherwise by its number.
  std::string NameOf(size_t column) const {
    if (layout_.names.empty()) return absl::StrCat(column + 1);
    const std::string& name = layout_.names[column];
    const auto picked = FindColumns({name}, layout_, "");
    return picked.ok() && *picked == std::vector{column} ? name : absl::StrCat(column + 1);
  }

 private:
  std::string Flag(absl::string_view role) const { return absl::StrCat("--", side_, "-", role); }

  TableLayout layout_;
  std::string side_;
};

// Ids only pass through a cross-match, so they are read as text, which loses nothing. They become
// integers if each of them would be written back as it was.
Series IntegersIfExact(const Series& texts) {
  SeriesBuilder integers(SeriesType::kInt64);
  std::string written;
  for (int64_t row = 0; row < texts.rows; ++row) {
    const absl::string_view text = texts.StringAt(row);
    int64_t id = 0;
    std::from_chars(text.begin(), text.end(), id);
    written.clear();
    AppendNumber(written, id);
    if (written != text) return texts;
    integers.AddInt64(id);
  }
  return std::move(integers).Build();
}

Series RowNumbers(int64_t rows) {
  SeriesBuilder numbers(SeriesType::kInt64);
  while (numbers.rows() < rows) numbers.AddInt64(numbers.rows());
  return std::move(numbers).Build();
}

// The columns of a file that is no table are those of its matrix.
absl::StatusOr<TableLayout> LayoutOfMatrix(const TensorSpec& spec) {
  if (spec.rank() == 2) return TableLayout{.width = static_cast<size_t>(spec.shape[1])};
  return Invalid("it is ", spec.ToString(), "; a catalogue is a table or a matrix");
}

class CatalogueReader {
 public:
  CatalogueReader(const InputFile& file, const CatalogueRules& rules, TableOptions table)
      : file_(file), rules_(rules), table_(std::move(table)) {
    table_.dtype = DataType::kFloat64;
    table_.may_be_empty = true;
    table_.advice_on_text = "coordinates must be decimal numbers";
  }

  absl::StatusOr<Catalogue> Read(const CatalogueArguments& arguments) && {
    RETURN_IF_ERROR(FindAndReadColumns(arguments));
    const int64_t rows = values_.tensor.spec.shape[0];
    catalogue_.is_numbered = id_name_.empty();
    if (catalogue_.is_numbered) {
      catalogue_.ids = RowNumbers(rows);
    } else {
      const LabelOptions wanted{.ids = {{id_name_, SeriesType::kString}}, .has_points = true};
      ASSIGN_OR_RETURN(const TableLabels labels, file_.ParseLabels(wanted, table_));
      catalogue_.ids = IntegersIfExact(labels.ids.value());
    }
    RETURN_IF_ERROR(file_.WithPath(TakePositions()));
    const std::optional<AngleName> angle = ParseAngleName(table_.columns[0]);
    if (angle) catalogue_.is_celestial = angle->of_sky;
    values_.notes.push_back(
        absl::StrCat("matching on ", Quoted(table_.columns[1]), " and ", Quoted(table_.columns[0]),
                     catalogue_.is_numbered ? ", with rows numbered from 0"
                                            : ", with ids from " + Quoted(id_name_)));
    if (const size_t lacking = rows - catalogue_.rows.size(); lacking > 0) {
      values_.notes.push_back(Counted(lacking, "row") + " without a position can have no match");
    }
    catalogue_.notes = std::move(values_.notes);
    return std::move(catalogue_);
  }

 private:
  absl::Status FindColumnsIn(TableLayout layout, const CatalogueArguments& arguments) {
    const ColumnFinder finder(std::move(layout), arguments.side);
    ASSIGN_OR_RETURN(places_[1], finder.FindAngle(arguments.longitude, /*is_latitude=*/false));
    ASSIGN_OR_RETURN(places_[0], finder.FindAngle(arguments.latitude, /*is_latitude=*/true));
    table_.columns = {finder.NameOf(places_[0]), finder.NameOf(places_[1])};
    if (places_[0] == places_[1]) {
      return Invalid("both coordinates are the column ", Quoted(table_.columns[0]));
    }
    if (rules_.row_numbers) return absl::OkStatus();
    // A column that is called just "id" wins over one such as "name".
    const auto is_id = [](const std::string& name) { return LettersAndDigits(name) == "id"; };
    ASSIGN_OR_RETURN(std::optional<size_t> id, finder.Find(arguments.id, "id", is_id));
    if (!id) {
      ASSIGN_OR_RETURN(id, finder.Find("", "id", IsUsualIdName));
    }
    if (id) id_name_ = finder.NameOf(*id);
    return absl::OkStatus();
  }

  absl::Status FindAndReadColumns(const CatalogueArguments& arguments) {
    if (!file_.is_table()) {
      ASSIGN_OR_RETURN(values_, file_.Parse({}));
      ASSIGN_OR_RETURN(TableLayout layout, file_.WithPath(LayoutOfMatrix(values_.tensor.spec)));
      RETURN_IF_ERROR(file_.WithPath(FindColumnsIn(std::move(layout), arguments)));
      if (id_name_.empty()) return absl::OkStatus();
      return Invalid("--", arguments.side, "-id is for a table, and ", file_.path, " is not one");
    }
    for (const std::string& given : {arguments.latitude, arguments.longitude}) {
      if (!given.empty()) table_.columns.push_back(given);
    }
    ASSIGN_OR_RETURN(TableLayout layout, file_.FindLayout(table_));
    RETURN_IF_ERROR(file_.WithPath(FindColumnsIn(std::move(layout), arguments)));
    if (!id_name_.empty()) table_.label_columns = {id_name_};
    const Progress progress("Reading " + file_.path);
    ASSIGN_OR_RETURN(values_, file_.Parse(table_));
    places_ = {0, 1};
    if (values_.tensor.spec.shape[1] == 2) return absl::OkStatus();
    return Invalid(file_.path, ": each coordinate must be one number in each row");
  }

  absl::StatusOr<double> UnitsPerDegree(size_t axis) {
    if (rules_.degrees || values_.units.empty()) return 1;
    const std::string& unit = values_.units[axis];
    const std::optional<double> per_degree = PerDegree(unit);
    if (!per_degree) {
      return Invalid("the column ", Quoted(table_.columns[axis]), " is in ", Quoted(unit),
                     ", which is no known angle; pass --degrees if it is in degrees");
    }
    if (per_degree != 1) {
      values_.notes.push_back(
          absl::StrCat("converted ", Quoted(table_.columns[axis]), " from ", Quoted(unit)));
    }
    return *per_degree;
  }

  absl::Status TakePositions() {
    constexpr double kLimits[] = {90, 360};
    ASSIGN_OR_RETURN(const double latitude_unit, UnitsPerDegree(0));
    ASSIGN_OR_RETURN(const double longitude_unit, UnitsPerDegree(1));
    const Tensor& given = values_.tensor;
    const Tensor positions = Tensor::Allocate({DataType::kFloat64, {given.spec.shape[0], 2}});
    double* out = positions.As<double>().data();
    for (int64_t row = 0; row < given.spec.shape[0]; ++row) {
      out[0] = given.At(row * given.spec.shape[1] + places_[0]) / latitude_unit;
      out[1] = given.At(row * given.spec.shape[1] + places_[1]) / longitude_unit;
      if (std::isnan(out[0]) || std::isnan(out[1])) continue;
      for (const int axis : {0, 1}) {
        // A pole in float32 radians lies a little beyond 90 degrees.
        constexpr double kSlack = 1 + 0x1p-23;
        const double limit = kLimits[axis];
        if (std::fabs(out[axis]) > limit * kSlack) {
          return Invalid(Quoted(table_.columns[axis]), " is ", out[axis], " for the ",
                         catalogue_.is_numbered ? "row " : "id ",
                         Abridged(CellText(catalogue_.ids.At(row))), "; it must be from -", limit,
                         " to ", limit, " degrees");
        }
        out[axis] = std::clamp(out[axis], -limit, limit);
      }
      catalogue_.rows.push_back(row);
      out += 2;
    }
    catalogue_.positions = RowsOf(positions, 0, std::ssize(catalogue_.rows));
    return absl::OkStatus();
  }

  const InputFile& file_;
  const CatalogueRules& rules_;
  // FindColumnsIn sets its `columns` to the latitude and the longitude, in that order.
  TableOptions table_;
  // Empty if rows are named by their numbers.
  std::string id_name_;
  Array values_;
  // The columns of `values_` that hold the latitude and the longitude.
  std::array<size_t, 2> places_ = {};
  Catalogue catalogue_;
};

}  // namespace

absl::StatusOr<Catalogue> Catalogue::Read(const InputFile& file,
                                          const CatalogueArguments& arguments,
                                          const CatalogueRules& rules, TableOptions table) {
  return CatalogueReader(file, rules, std::move(table)).Read(arguments);
}

}  // namespace clserve::cli
