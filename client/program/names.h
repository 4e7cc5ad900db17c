// How the programs spell the values of enums, in flags and in their output.
#pragma once

#include <map>
#include <string>

#include "client/cpp/client.h"

namespace clserve {

template <typename Enum>
const std::map<Enum, std::string> kNames = {};

template <>
inline const std::map<Rounding, std::string> kNames<Rounding> = {
    {Rounding::kToNearestEven, "to-nearest-even"},
    {Rounding::kToNearestUp, "to-nearest-up"},
    {Rounding::kToZero, "to-zero"}};

template <>
inline const std::map<Overflow, std::string> kNames<Overflow> = {{Overflow::kSaturate, "saturate"},
                                                                 {Overflow::kWrap, "wrap"}};

template <>
inline const std::map<Reduction, std::string> kNames<Reduction> = {{Reduction::kSum, "sum"},
                                                                   {Reduction::kMean, "mean"},
                                                                   {Reduction::kMin, "min"},
                                                                   {Reduction::kMax, "max"}};

template <>
inline const std::map<Metric, std::string> kNames<Metric> = {
    {Metric::kEuclidean, "euclidean"}, {Metric::kSquaredEuclidean, "squared-euclidean"},
    {Metric::kCosine, "cosine"},       {Metric::kInnerProduct, "inner-product"},
    {Metric::kManhattan, "manhattan"}, {Metric::kChebyshev, "chebyshev"},
    {Metric::kMinkowski, "minkowski"}, {Metric::kHaversine, "haversine"},
    {Metric::kHamming, "hamming"}};

template <>
inline const std::map<Algorithm, std::string> kNames<Algorithm> = {
    {Algorithm::kAuto, "auto"},
    {Algorithm::kBruteForce, "brute-force"},
    {Algorithm::kKdTree, "kd-tree"}};

template <>
inline const std::map<Splitting, std::string> kNames<Splitting> = {
    {Splitting::kLongestBox, "longest-box"}, {Splitting::kCyclic, "cyclic"}};

template <>
inline const std::map<Transport, std::string> kNames<Transport> = {{Transport::kAuto, "auto"},
                                                                   {Transport::kInline, "inline"},
                                                                   {Transport::kStream, "stream"},
                                                                   {Transport::kShared, "shared"}};

template <typename Enum>
std::string Spelling(Enum value) {
  const auto found = kNames<Enum>.find(value);
  return found != kNames<Enum>.end() ? found->second : "unknown";
}

inline std::string Spelling(MetricChoice metric) { return Spelling<Metric>(metric); }

}  // namespace clserve
