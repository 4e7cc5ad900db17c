// HDF5 datasets, through the HDF5 library. A compound dataset is a table, and so is a group of
// datasets of one length. Nothing in a file can make this open another: external links, external
// storage and virtual datasets are refused, and no plugin is loaded.
#include <hdf5.h>
#include <hdf5_hl.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <utility>

#include "client/cli/formats/container/container.h"

namespace clserve::cli {
namespace {

// Rows that are read in batches then decompress each chunk only once.
constexpr size_t kChunkCacheBytes = size_t{256} << 20;
constexpr size_t kChunkCacheSlots = 10007;
constexpr int64_t kTextsAtOnce = 65536;
// astropy describes a table in a dataset beside it, whose name has this added.
constexpr char kAstropySuffix[] = ".__table_column_meta__";

// Returns the result of a call to HDF5, unless that is negative, which means that it failed.
template <typename Result>
Result Checked(Result result) {
  if (result >= 0) return result;
  std::string reason;
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* kept) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(kept) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &reason);
  throw std::runtime_error("it is damaged, or too new for " H5_VERS_INFO " (" + reason + ")");
}

// The library prints its errors unless each thread tells it not to.
void SilenceErrors() { H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr); }

// Owns an identifier of any kind.
class Id {
 public:
  explicit Id(hid_t id) : id_(Checked(id)) {}
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

std::string TakeString(char* allocated) {
  std::string text = allocated == nullptr ? "" : allocated;
  H5free_memory(allocated);
  return text;
}

// The paths of the links in a group, and with `is_deep` of those in the groups within it.
std::vector<std::string> LinksIn(hid_t group, bool is_deep) {
  std::vector<std::string> paths;
  const auto add = [](hid_t, const char* path, const H5L_info_t* link, void* found) -> herr_t {
    if (link->type == H5L_TYPE_HARD) static_cast<decltype(paths)*>(found)->emplace_back(path);
    return 0;
  };
  Checked(is_deep ? H5Lvisit(group, H5_INDEX_NAME, H5_ITER_INC, add, &paths)
                  : H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &paths));
  return paths;
}

// Empty if there is nothing at that path.
std::optional<Id> OpenObject(hid_t parent, const std::string& path) {
  bool is_external = false;
  const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                         void* met) -> herr_t {
    *static_cast<bool*>(met) = true;
    return -1;
  };
  const Id access(H5Pcreate(H5P_DATASET_ACCESS));
  Checked(H5Pset_elink_cb(*access, refuse, &is_external));
  Checked(H5Pset_chunk_cache(*access, kChunkCacheSlots, kChunkCacheBytes, 1));
  const hid_t object = H5Oopen(parent, path.c_str(), *access);
  if (is_external) throw std::runtime_error("it is a link to another file; name that file itself");
  if (object < 0) return std::nullopt;
  if (H5Iget_type(object) != H5I_DATASET) return Id(object);
  // Only H5Dopen2 heeds the settings for the cache.
  H5Oclose(object);
  return Id(H5Dopen2(parent, path.c_str(), *access));
}

// Describes a dataset that cannot be read, for Field::description. Empty for any other.
std::string WhyUnreadable(hid_t dataset) {
  const Id creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(*creation) == H5D_VIRTUAL || H5Pget_external_count(*creation) != 0) {
    return "data that lies in other files; copy it into one with h5py";
  }
  for (int i = 0; i < H5Pget_nfilters(*creation); ++i) {
    const H5Z_filter_t filter =
        Checked(H5Pget_filter2(*creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr));
    if (H5Zfilter_avail(filter) > 0) continue;
    return "data that needs the plugin for filter " + std::to_string(filter) +
           "; save it again with gzip compression, or none";
  }
  if (H5Aexists(dataset, "scale_factor") > 0 || H5Aexists(dataset, "add_offset") > 0) {
    return "numbers that are packed as in NetCDF; unpack them with xarray";
  }
  return "";
}

// Appends the sizes of some axes to `shape`.
void AddAxes(int rank, const std::function<int(hsize_t*)>& get_sizes, std::vector<int64_t>& shape) {
  std::vector<hsize_t> sizes(Checked(rank));
  Checked(get_sizes(sizes.data()));
  shape.insert(shape.end(), sizes.begin(), sizes.end());
}

// Sets what `field` says of its elements, and returns the type in which they are read.
Id DescribeElements(hid_t stored, Field& field) {
  const H5T_class_t type_class = H5Tget_class(stored);
  const size_t size = H5Tget_size(stored);
  if (type_class == H5T_FLOAT && size == 2 && H5Tget_ebias(stored) == 15) {
    field.dtype = DataType::kFloat16;
    Id half(H5Tcopy(stored));
    Checked(H5Tset_order(*half, H5T_ORDER_LE));
    return half;
  }
  if (type_class == H5T_FLOAT && size <= sizeof(double)) {
    field.dtype = size <= sizeof(float) ? DataType::kFloat32 : DataType::kFloat64;
    return Id(H5Tcopy(size <= sizeof(float) ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE));
  }
  if ((type_class == H5T_INTEGER || type_class == H5T_ENUM) && size <= sizeof(int64_t)) {
    Id native(H5Tget_native_type(stored, H5T_DIR_ASCEND));
    const bool is_signed = H5Tget_sign(*native) == H5T_SGN_2;
    field.dtype = *std::ranges::find_if(kAllDataTypes, [&](DataType type) {
      return SizeOf(type) == H5Tget_size(*native) && IsSigned(type) == is_signed;
    });
    // This is how h5py stores booleans.
    if (type_class == H5T_ENUM && size == 1 && H5Tget_nmembers(stored) == 2 &&
        H5Tget_member_index(stored, "TRUE") == 1) {
      field.kind = Field::Kind::kBooleans;
      field.dtype = DataType::kUint8;
    }
    return native;
  }
  if (type_class == H5T_STRING && field.shape.size() == 1) {
    field.kind = Field::Kind::kText;
    field.text_bytes = size;
  } else {
    field.kind = Field::Kind::kUnreadable;
    field.description = "neither real numbers of up to 64 bits nor a list of texts";
  }
  return Id(H5Tcopy(stored));
}

// The same for a type that may be an array, whose axes are added to the field's.
Id DescribeType(hid_t stored, Field& field) {
  if (H5Tget_class(stored) != H5T_ARRAY) return DescribeElements(stored, field);
  const auto outer_rank = std::ssize(field.shape);
  const auto get_sizes = [&](hsize_t* sizes) { return H5Tget_array_dims2(stored, sizes); };
  AddAxes(H5Tget_array_ndims(stored), get_sizes, field.shape);
  const std::vector<hsize_t> sizes(field.shape.begin() + outer_rank, field.shape.end());
  const Id element = DescribeElements(*Id(H5Tget_super(stored)), field);
  return Id(H5Tarray_create2(*element, sizes.size(), sizes.data()));
}

// Where a field's elements are.
struct Source {
  Id dataset;
  // Of an entry in memory. For a member of a compound, a compound of that member alone.
  Id type;
  bool is_variable_text = false;
  bool is_padded_with_spaces = false;
  // The bytes of the element that stands for no value, if there is one.
  std::string null = {};
};

// Reads entries along the first axis.
void ReadEntries(const Source& source, int64_t first, int64_t count, void* out) {
  SilenceErrors();
  const Id stored(H5Dget_space(*source.dataset));
  std::vector<hsize_t> sizes(Checked(H5Sget_simple_extent_ndims(*stored)));
  Checked(H5Sget_simple_extent_dims(*stored, sizes.data(), nullptr));
  if (!sizes.empty()) {
    std::vector<hsize_t> start(sizes.size());
    start[0] = first;
    sizes[0] = count;
    Checked(
        H5Sselect_hyperslab(*stored, H5S_SELECT_SET, start.data(), nullptr, sizes.data(), nullptr));
  }
  const Id in_memory(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
  Checked(H5Dread(*source.dataset, *source.type, *in_memory, *stored, H5P_DEFAULT, out));
}

// An attribute that holds one value, or else nothing.
std::optional<Id> SingleAttribute(hid_t dataset, const char* name) {
  if (H5Aexists(dataset, name) <= 0) return std::nullopt;
  Id attribute(H5Aopen(dataset, name, H5P_DEFAULT));
  if (H5Sget_simple_extent_npoints(*Id(H5Aget_space(*attribute))) != 1) return std::nullopt;
  return attribute;
}

std::string UnitOf(hid_t dataset) {
  for (const char* name : {"units", "unit"}) {
    const std::optional<Id> attribute = SingleAttribute(dataset, name);
    if (!attribute) continue;
    const Id type(H5Aget_type(**attribute));
    if (H5Tget_class(*type) != H5T_STRING) continue;
    char* allocated = nullptr;
    std::string fixed(H5Tget_size(*type) + 1, '\0');
    const bool is_variable = H5Tis_variable_str(*type) > 0;
    Checked(
        H5Aread(**attribute, *type, is_variable ? static_cast<void*>(&allocated) : fixed.data()));
    return is_variable ? TakeString(allocated) : fixed.substr(0, fixed.find('\0'));
  }
  return "";
}

class Hdf5File final : public Container {
 public:
  Hdf5File(const char* bytes, size_t size)
      : file_(H5LTopen_file_image(const_cast<char*>(bytes), size,
                                  H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE)) {}

  std::vector<std::string> ListParts() override {
    std::vector<std::string> paths = LinksIn(*file_, /*is_deep=*/true);
    std::erase_if(paths, [&](const std::string& path) {
      return path.ends_with(kAstropySuffix) ||
             H5Iget_type(*Id(H5Oopen(*file_, path.c_str(), H5P_DEFAULT))) != H5I_DATASET;
    });
    return paths;
  }

  bool Open(const std::string& name, Part& part) override {
    const std::optional<Id> object = OpenObject(*file_, name);
    if (!object) return false;
    if (H5Iget_type(**object) == H5I_DATASET) {
      AddDataset(**object, name.substr(name.rfind('/') + 1));
      if (part_.is_table) ReadAstropyHeader(name + kAstropySuffix);
    } else if (H5Iget_type(**object) == H5I_GROUP) {
      part_.is_table = true;
      for (const std::string& link : LinksIn(**object, /*is_deep=*/false)) {
        const std::optional<Id> member = OpenObject(**object, link);
        if (member && H5Iget_type(**member) == H5I_DATASET) AddDataset(**member, link);
      }
    }
    part = part_;
    return !part_.fields.empty();
  }

  void ReadNumbers(size_t number, int64_t first, int64_t count, void* elements,
                   char* is_null) override {
    const Source& source = sources_[number];
    ReadEntries(source, first, count, elements);
    if (source.null.empty()) return;
    const std::vector<int64_t>& shape = part_.fields[number].shape;
    const int64_t total =
        shape.empty() ? 1
                      : std::accumulate(shape.begin() + 1, shape.end(), count, std::multiplies());
    const char* element = static_cast<const char*>(elements);
    for (int64_t i = 0; i < total; ++i, element += source.null.size()) {
      is_null[i] = static_cast<char>(std::string_view(element, source.null.size()) == source.null);
    }
  }

  void ReadTexts(size_t number, const std::function<void(std::string_view)>& take) override {
    const Source& source = sources_[number];
    const int64_t rows = part_.fields[number].shape[0];
    const size_t width = part_.fields[number].text_bytes;
    for (int64_t first = 0; first < rows; first += kTextsAtOnce) {
      const int64_t count = std::min(kTextsAtOnce, rows - first);
      if (source.is_variable_text) {
        std::vector<char*> texts(count);
        ReadEntries(source, first, count, texts.data());
        for (char* text : texts) take(TakeString(text));
        continue;
      }
      std::string texts(count * width, '\0');
      ReadEntries(source, first, count, texts.data());
      for (int64_t i = 0; i < count; ++i) {
        std::string_view text = std::string_view(texts).substr(i * width, width);
        text = text.substr(0, text.find('\0'));
        take(source.is_padded_with_spaces ? text.substr(0, text.find_last_not_of(' ') + 1) : text);
      }
    }
  }

 private:
  // Adds a field for a dataset, or one for each member of a compound.
  void AddDataset(hid_t dataset, const std::string& name) {
    Field field{.name = name, .description = WhyUnreadable(dataset)};
    // To tell its shape, a virtual dataset may open the files that it stands for.
    if (field.description.empty()) {
      const Id space(H5Dget_space(dataset));
      const auto get_sizes = [&](hsize_t* sizes) {
        return H5Sget_simple_extent_dims(*space, sizes, nullptr);
      };
      AddAxes(H5Sget_simple_extent_ndims(*space), get_sizes, field.shape);
      if (H5Sget_simple_extent_type(*space) == H5S_NULL) field.shape = {0};
    }
    const Id type(H5Dget_type(dataset));
    if (!field.description.empty()) {
      field.kind = Field::Kind::kUnreadable;
      Add(field, dataset, Id(H5Tcopy(*type)), *type);
    } else if (H5Tget_class(*type) == H5T_COMPOUND && !part_.is_table && field.shape.size() == 1) {
      AddMembers(dataset, *type, field.shape);
    } else {
      field.unit = UnitOf(dataset);
      Id in_memory = DescribeType(*type, field);
      part_.is_table |= field.kind == Field::Kind::kText;
      Add(field, dataset, std::move(in_memory), *type);
      FindFillValue();
    }
  }

  void ReadAstropyHeader(const std::string& path) {
    constexpr double kMostBytes = 0x1p26;
    const std::optional<Id> lines = OpenObject(*file_, path);
    if (!lines || H5Iget_type(**lines) != H5I_DATASET) return;
    // It is read as one more column, which is then taken off again.
    AddDataset(**lines, path);
    const Field& field = part_.fields.back();
    if (field.kind == Field::Kind::kText && field.shape[0] <= kMostBytes / field.text_bytes) {
      ReadTexts(sources_.size() - 1, [&](std::string_view line) { part_.astropy_header += line; });
    }
    part_.fields.pop_back();
    sources_.pop_back();
  }

  void AddMembers(hid_t dataset, hid_t compound, const std::vector<int64_t>& shape) {
    part_.is_table = true;
    for (int i = 0; i < H5Tget_nmembers(compound); ++i) {
      Field field{.name = TakeString(H5Tget_member_name(compound, i)), .shape = shape};
      const Id stored(H5Tget_member_type(compound, i));
      const Id member = DescribeType(*stored, field);
      Id alone(H5Tcreate(H5T_COMPOUND, H5Tget_size(*member)));
      Checked(H5Tinsert(*alone, field.name.c_str(), 0, *member));
      Add(field, dataset, std::move(alone), *stored);
    }
  }

  void Add(const Field& field, hid_t dataset, Id in_memory, hid_t stored) {
    Checked(H5Iinc_ref(dataset));
    const bool is_text = field.kind == Field::Kind::kText;
    sources_.push_back({Id(dataset), std::move(in_memory),
                        is_text && H5Tis_variable_str(stored) > 0,
                        is_text && H5Tget_strpad(stored) == H5T_STR_SPACEPAD});
    part_.fields.push_back(field);
  }

  // For the last field. NetCDF marks elements that have no value with the attribute _FillValue.
  void FindFillValue() {
    Source& source = sources_.back();
    Field& field = part_.fields.back();
    const std::optional<Id> fill = SingleAttribute(*source.dataset, "_FillValue");
    const size_t size = H5Tget_size(*source.type);
    if (!fill || field.kind != Field::Kind::kNumbers || size != SizeOf(field.dtype)) return;
    source.null.resize(size);
    Checked(H5Aread(**fill, *source.type, source.null.data()));
    field.may_have_nulls = true;
  }

  Id file_;
  Part part_;
  // One for each field.
  std::vector<Source> sources_;
};

}  // namespace

Container* ClserveOpenContainer(const char* file, size_t size) {
  SilenceErrors();
  Checked(H5PLset_loading_state(0));
  return new Hdf5File(file, size);
}

}  // namespace clserve::cli
