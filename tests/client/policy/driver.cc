// Makes the calls of the policy's tests with the C++ library. driver.py describes the commands.
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "client/cpp/client.h"
#include "common/status_macros.h"
#include "common/target.h"

namespace clserve {
namespace {

using Json = nlohmann::json;
using Reply = absl::StatusOr<Json>;

Tensor Pattern(int64_t bytes) {
  std::vector<uint32_t> words(bytes / sizeof(uint32_t));
  std::iota(words.begin(), words.end(), 0);
  const int64_t count = std::ssize(words);
  return Tensor::Of<uint32_t>({count}, std::move(words));
}

bool IsPattern(const Tensor& tensor) {
  return tensor.data.view() == Pattern(std::ssize(tensor.data.span())).data.view();
}

// Gives row i the coordinate `first` + i, and that number's negative as its id.
void FillRows(const RowBatch& batch, int64_t first) {
  for (int64_t row = 0; row < batch.points.spec.shape[0]; ++row) {
    batch.points.As<double>()[row] = static_cast<double>(first + row);
    batch.ids->As<int64_t>()[row] = -(first + row);
  }
}

RowBatch AllocateRows(int64_t rows) {
  return {Tensor::Allocate({DataType::kFloat64, {rows, 1}}),
          Tensor::Allocate({DataType::kInt64, {rows}})};
}

// The string ids of the rows from `first` on.
Series Names(int64_t first, int64_t rows) {
  SeriesBuilder names(SeriesType::kString);
  for (int64_t row = first; row < first + rows; ++row) names.AddString(absl::StrCat("row ", row));
  return std::move(names).Build();
}

// How many are as Upsert made them, if they are the rows from `first` on.
int64_t CountGoodRows(const RowBatch& rows, int64_t first) {
  int64_t good = 0;
  for (int64_t row = 0; row < rows.points.spec.shape[0]; ++row) {
    good += rows.points.At(row) == static_cast<double>(first + row) &&
            rows.string_ids.value().StringAt(row) == absl::StrCat("row ", first + row) &&
            rows.attributes.at("text").Has(row);
  }
  return good;
}

std::optional<uint64_t> IfGeneration(const Json& command) {
  if (!command.contains("if_generation")) return std::nullopt;
  return command["if_generation"].get<uint64_t>();
}

CallOptions CallOf(const Json& command) {
  const std::map<std::string, Transport> transports = {{"auto", Transport::kAuto},
                                                       {"inline", Transport::kInline},
                                                       {"stream", Transport::kStream},
                                                       {"shared", Transport::kShared}};
  CallOptions call{.lease = Seconds(command.value("lease", 0.0)),
                   .transport = transports.at(command.value("transport", "auto"))};
  if (command.contains("timeout")) call.timeout = Seconds(command["timeout"].get<double>());
  return call;
}

class Driver {
 public:
  Reply Run(const Json& command) {
    const std::string name = command["command"];
    const CallOptions call = CallOf(command);
    if (name == "is_on_this_host") {
      return IsOnThisHost(command["target"].get<std::string>());
    }
    if (name == "connect") return Connect(command);
    if (name == "server_id") {
      ASSIGN_OR_RETURN(const ServerInfo info, client_->GetServerInfo(call));
      return info.server_id;
    }
    if (name == "echo") {
      ASSIGN_OR_RETURN(const auto echo, client_->Slice(Pattern(command["bytes"]), {}, call));
      return IsPattern(echo.output.tensor());
    }
    if (name == "upload") {
      ASSIGN_OR_RETURN(RemoteTensor remote, client_->Upload(Pattern(command["bytes"]), call));
      return held_.emplace_back(std::move(remote)).handle;
    }
    if (name == "use_held") return UseHeld(command.value("further_inputs", 0), call);
    if (name == "drop_held") {
      held_.clear();
      return nullptr;
    }
    if (name == "fork") return Fork();
    return RunOnIndex(name, command, call);
  }

 private:
  Reply Connect(const Json& command) {
    ClientOptions options{.server = command["target"], .token = command.value("token", "")};
    options.retries = command.value("retries", options.retries);
    options.insecure = command.value("insecure", options.insecure);
    options.keepalive = Seconds(command.value("keepalive", options.keepalive.count()));
    ASSIGN_OR_RETURN(client_, Client::Create(options));
    return nullptr;
  }

  Reply UseHeld(int further_inputs, const CallOptions& call) const {
    Pipeline pipeline;
    for (const RemoteTensor& remote : held_) pipeline.Return(pipeline.Slice(remote, {}));
    for (int input = 0; input < further_inputs; ++input) {
      pipeline.Return(pipeline.Slice(Pattern(kMiB), {}));
    }
    ASSIGN_OR_RETURN(const RunResult run, client_->Run(pipeline, call));
    return std::ranges::all_of(run.results, [](const auto& result) {
      return IsPattern(std::get<TensorResult>(result).output.tensor());
    });
  }

  Reply Fork() {
    if (fork() == 0) {
      const bool refused = absl::IsFailedPrecondition(UseHeld(0, {}).status());
      held_.clear();
      client_.reset();
      _exit(refused ? 0 : 1);
    }
    int status = -1;
    wait(&status);
    return status == 0;
  }

  Reply RunOnIndex(const std::string& name, const Json& command, const CallOptions& call) {
    const std::string index = command["name"];
    if (name == "create") return Create(command, call);
    if (name == "delete") {
      RETURN_IF_ERROR(client_->DeleteIndexIf(index, IfGeneration(command), call));
      return nullptr;
    }
    if (name == "upsert") return Upsert(command, call);
    if (name == "delete_rows") {
      ASSIGN_OR_RETURN(
          const ChangeResult done,
          command.contains("where")
              ? client_->DeleteRowsWhere(index, command["where"].dump(), IfGeneration(command),
                                         call)
              : client_->DeleteRows(index, Names(0, command["rows"]), IfGeneration(command), call));
      return Describe(done);
    }
    if (name == "nearest") return Nearest(command, call);
    if (name == "get_rows") {
      ASSIGN_OR_RETURN(const FoundRows got,
                       client_->GetRows(index, Names(0, command["rows"]), {}, call));
      return CountGoodRows(got.rows, 0);
    }
    if (name == "scan_rows") {
      int64_t good = 0;
      const auto count = [&](const IndexInfo& /*index*/, const RowBatch& rows) {
        good += CountGoodRows(rows, good);
        return absl::OkStatus();
      };
      RETURN_IF_ERROR(client_->ScanRows(index, count, {}, call).status());
      return good;
    }
    if (name == "list") {
      ASSIGN_OR_RETURN(const auto indexes, client_->ListIndexesWithPrefix(index, call));
      Json names = Json::array();
      for (const IndexInfo& info : indexes) names.push_back(info.name);
      return names;
    }
    ASSIGN_OR_RETURN(const IndexInfo info, client_->GetIndex(index, call));
    return Describe(info);
  }

  Reply Create(const Json& command, const CallOptions& call) {
    CreateIndexOptions options{.name = command["name"],
                               .replace = command.value("replace", false),
                               .if_generation = IfGeneration(command)};
    const int64_t rows = command["rows"];
    const RowBatch batch = AllocateRows(rows);
    int64_t given = 0;
    const auto source = [&]() -> absl::StatusOr<std::optional<RowBatch>> {
      if (given == command.value("fail_at", -1)) return Invalid("the source broke");
      if (given > 0) std::this_thread::sleep_for(Seconds(command.value("pause", 0.0)));
      if (given == command["batches"]) return std::nullopt;
      FillRows(batch, rows * given++);
      return batch;
    };
    if (command.contains("batches")) {
      ASSIGN_OR_RETURN(index_, client_->CreateIndexFromBatches(source, options, call));
    } else {
      FillRows(batch, 0);
      if (rows > 0) options.ids = *batch.ids;
      ASSIGN_OR_RETURN(index_, client_->CreateIndex(batch.points, options, call));
    }
    return Describe(index_.info);
  }

  Reply Upsert(const Json& command, const CallOptions& call) {
    const int64_t rows = command["rows"];
    int64_t given = 0;
    const auto next = [&] {
      RowBatch batch = AllocateRows(rows);
      FillRows(batch, rows * given);
      const std::string text(command.value("text_bytes", 1), 'x');
      return RowBatch{.points = batch.points,
                      .string_ids = Names(rows * given++, rows),
                      .attributes = {{"text", Series::Of(std::vector(rows, text))}}};
    };
    const auto source = [&]() -> absl::StatusOr<std::optional<RowBatch>> {
      if (given == command.value("fail_at", -1)) return Invalid("the source broke");
      return given == command["batches"] ? std::nullopt : std::optional(next());
    };
    UpsertOptions options{.if_generation = IfGeneration(command)};
    ChangeResult done;
    if (command.contains("batches")) {
      ASSIGN_OR_RETURN(done, client_->UpsertFromBatches(command["name"], source, options, call));
    } else {
      const RowBatch batch = next();
      options.string_ids = batch.string_ids;
      options.attributes = batch.attributes;
      ASSIGN_OR_RETURN(done, client_->Upsert(command["name"], batch.points, options, call));
    }
    return Describe(done);
  }

  Reply Nearest(const Json& command, const CallOptions& call) {
    Selection selection;
    if (command.contains("deny")) selection.deny_ids = Names(0, command["deny"]);
    ASSIGN_OR_RETURN(const KnnResult found,
                     client_->Knn(Index::Named(command["name"]), selection,
                                  Tensor::Of<double>({1, 1}, {0}), {.k = 1}, call));
    if (!found.ids || !found.ids->Has(0)) return nullptr;
    return std::string(found.ids->StringAt(0));
  }

  static Json Describe(const ChangeResult& done) {
    Json facts = Describe(done.index);
    facts["removed"] = done.removed_rows;
    return facts;
  }

  static Json Describe(const IndexInfo& info) {
    return {{"name", info.name}, {"rows", info.points.shape[0]}, {"generation", info.generation}};
  }

  std::optional<Client> client_;
  std::vector<RemoteTensor> held_;
  Index index_;
};

}  // namespace
}  // namespace clserve

int main() try {
  clserve::Driver driver;
  for (std::string line; std::getline(std::cin, line);) {
    const clserve::Reply reply = driver.Run(clserve::Json::parse(line));
    const clserve::Json answer = {{"code", absl::StatusCodeToString(reply.status().code())},
                                  {"message", std::string(reply.status().message())},
                                  {"value", reply.value_or(nullptr)}};
    std::cout << answer << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
