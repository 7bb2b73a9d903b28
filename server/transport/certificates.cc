#include "server/transport/certificates.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "common/base/errors.h"

namespace replayring {
namespace {

int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return 0; }

template <typename T>
auto ReadPem(const std::string& text, T* (*read)(BIO*, T**, pem_password_cb*, void*),
             void (*free)(T*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  std::unique_ptr<T, void (*)(T*)> result(read(input.get(), nullptr, NoPassphrase, nullptr), free);
  ERR_clear_error();
  return result;
}

// The descriptor keeps its number, so its path shows the old contents or the new and never a mix.
absl::Status Replace(int& descriptor, const std::string& contents) {
  const int file = memfd_create("replayring-tls", MFD_CLOEXEC);
  const bool is_done =
      file >= 0 && std::cmp_equal(write(file, contents.data(), contents.size()), contents.size()) &&
      (descriptor < 0 || dup3(file, descriptor, O_CLOEXEC) >= 0);
  const int error = errno;
  if (is_done && descriptor < 0) {
    descriptor = file;
  } else if (file >= 0) {
    close(file);
  }
  if (is_done) return absl::OkStatus();
  return absl::InternalError("cannot keep the certificates: " +
                             std::generic_category().message(error));
}

std::string PathOf(int descriptor) {
  return descriptor < 0 ? "" : absl::StrCat("/proc/self/fd/", descriptor);
}

}  // namespace

Certificates::~Certificates() {
  for (const int descriptor : {identity_, client_ca_}) {
    if (descriptor >= 0) close(descriptor);
  }
}

absl::Status Certificates::Set(const std::string& chain, const std::string& key,
                               const std::string* client_ca) {
  const auto certificate = ReadPem(chain, PEM_read_bio_X509, X509_free);
  const auto private_key = ReadPem(key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (certificate == nullptr)
    return absl::InvalidArgumentError("--tls-cert has no PEM certificate");
  if (private_key == nullptr) {
    return absl::InvalidArgumentError("--tls-key has no PEM private key without a passphrase");
  }
  if (X509_check_private_key(certificate.get(), private_key.get()) != 1) {
    ERR_clear_error();
    return absl::InvalidArgumentError("--tls-key is not the key of --tls-cert");
  }
  if (client_ca != nullptr) {
    if (ReadPem(*client_ca, PEM_read_bio_X509, X509_free) == nullptr) {
      return absl::InvalidArgumentError("--tls-client-ca has no PEM certificate");
    }
    RR_RETURN_IF_ERROR(Replace(client_ca_, *client_ca));
  }
  return Replace(identity_, absl::StrCat(key, "\n", chain));
}

std::string Certificates::identity_path() const { return PathOf(identity_); }
std::string Certificates::client_ca_path() const { return PathOf(client_ca_); }

}  // namespace replayring
