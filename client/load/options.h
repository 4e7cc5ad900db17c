// What clserve-load is asked to do; docs/operating/load-testing.md describes each flag.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"

namespace clserve::load {

// Where the inputs are when a call begins, and how they reach the server.
enum class Data { kAuto, kInline, kStream, kShared, kResident };
inline const std::map<Data, std::string> kDataNames = {{Data::kAuto, "auto"},
                                                       {Data::kInline, "inline"},
                                                       {Data::kStream, "stream"},
                                                       {Data::kShared, "shared"},
                                                       {Data::kResident, "resident"}};

struct WeightedOperation {
  std::string name;
  double weight = 1;
};

struct WorkloadOptions {
  std::vector<WeightedOperation> mix = {{"histogram"}};
  Data data = Data::kAuto;
  bool keep = false;
  std::string device;

  TensorSpec input{DataType::kUint8, {1080, 1920}};
  // 0 is the server's default binning.
  int64_t bins = 0;

  TensorSpec points{DataType::kFloat32, {100'000, 32}};
  int64_t queries = 16;
  int64_t k = 10;
  IndexOptions index_options;
  // Empty makes a leased index.
  std::string index_name;
  // The share of the rows that the `where` of each search keeps.
  std::optional<double> filter;
  // In each upsert, remove or get.
  int64_t rows = 1;

  // The share of answers that are compared with a reference.
  double check = 0.01;
  uint64_t seed = 1;
  Seconds timeout{10};
};

// One level of load.
struct Load {
  int concurrency = 1;
  // Requests a second. Without one, each worker sends again as soon as it has its answer.
  std::optional<double> rate;
  bool poisson = false;
};

struct Thresholds {
  std::optional<Seconds> max_p99;
  std::optional<double> min_throughput;
  std::optional<double> max_error_rate;
};

struct LoadTestOptions {
  ClientOptions client;
  // In place of `client.server`: the workers are dealt out among these.
  std::vector<std::string> servers;
  bool connection_per_worker = false;
  WorkloadOptions workload;

  // Every concurrency is run at every rate.
  std::vector<int> concurrencies;
  std::vector<double> rates;
  bool poisson = false;
  // Search for the highest rate that meets the thresholds.
  bool find_rate = false;
  Seconds warm_up{1};
  Seconds duration{10};
  Thresholds thresholds;
};

}  // namespace clserve::load
