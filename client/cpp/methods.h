#pragma once

namespace clserve::client_internal {

inline constexpr char kCreateIndexMethod[] = "/clserve.v1.Compute/CreateIndex";
inline constexpr char kGetIndexMethod[] = "/clserve.v1.Compute/GetIndex";
inline constexpr char kDeleteIndexMethod[] = "/clserve.v1.Compute/DeleteIndex";
inline constexpr char kListIndexesMethod[] = "/clserve.v1.Compute/ListIndexes";
inline constexpr char kUpsertMethod[] = "/clserve.v1.Compute/Upsert";
inline constexpr char kDeleteRowsMethod[] = "/clserve.v1.Compute/DeleteRows";
inline constexpr char kGetRowsMethod[] = "/clserve.v1.Compute/GetRows";
inline constexpr char kScanRowsMethod[] = "/clserve.v1.Compute/ScanRows";
inline constexpr char kUploadMethod[] = "/clserve.v1.Compute/Upload";
inline constexpr char kDownloadMethod[] = "/clserve.v1.Compute/Download";
inline constexpr char kDescribeMethod[] = "/clserve.v1.Compute/Describe";
inline constexpr char kReleaseMethod[] = "/clserve.v1.Compute/Release";
inline constexpr char kListDevicesMethod[] = "/clserve.v1.Compute/ListDevices";
inline constexpr char kGetServerInfoMethod[] = "/clserve.v1.Compute/GetServerInfo";
inline constexpr char kHealthMethod[] = "/grpc.health.v1.Health/Check";

}  // namespace clserve::client_internal
