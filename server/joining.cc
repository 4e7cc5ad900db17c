#include "server/joining.h"

#include <grpcpp/security/credentials.h>

#include "common/credential_file.h"
#include "common/target.h"
#include "server/cluster/directory_id.h"

namespace clserve {
namespace {

absl::StatusOr<PeerSecurity> SecurityOf(const ServerOptions& options, const TlsSettings& tls) {
  if (tls.cert.empty()) {
    if (!options.peer_ca.empty() || !options.peer_name.empty()) {
      return Invalid("--peer-ca and --peer-name need --tls-cert and --tls-key");
    }
    if (!options.insecure && !IsOnThisHost(options.peers)) {
      return Invalid(
          "--peers ", options.peers,
          " may reach beyond this machine, and calls to it carry clients' tokens and "
          "queries. Give --tls-cert and --tls-key; or --insecure if the network is trusted");
    }
    return PeerSecurity{grpc::InsecureChannelCredentials(), ""};
  }
  grpc::SslCredentialsOptions pem;
  ASSIGN_OR_RETURN(pem.pem_root_certs, ReadCredentialFile("--peer-ca", options.peer_ca));
  if (pem.pem_root_certs.empty())
    pem.pem_root_certs = tls.client_ca.empty() ? tls.cert : tls.client_ca;
  // The others ask for a certificate if this one does.
  if (!tls.client_ca.empty()) {
    pem.pem_cert_chain = tls.cert;
    pem.pem_private_key = tls.key;
  }
  return PeerSecurity{grpc::SslCredentials(pem), options.peer_name.empty()
                                                     ? HostOf(AuthorityOf(options.peers))
                                                     : options.peer_name};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Group>> JoinGroup(const ServerOptions& options,
                                                 const std::string& address, const TlsSettings& tls,
                                                 const std::filesystem::path& data_directory) {
  if (options.peers.empty()) {
    if (options.advertise.empty()) return nullptr;
    return Invalid("--advertise is given without --peers");
  }
  InitGrpc();
  Group::Options group{options.peers, options.advertise.empty() ? address : options.advertise};
  ASSIGN_OR_RETURN(group.security, SecurityOf(options, tls));
  ASSIGN_OR_RETURN(group.directory_id, DirectoryId(data_directory));
  return Group::Join(std::move(group));
}

}  // namespace clserve
