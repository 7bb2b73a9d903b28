import trustme

import replayring


class Authority:
    """Its files are in `folder`, and a second authority there replaces them."""

    def __init__(self, folder, *hosts):
        self.folder, self._ca = folder, trustme.CA()
        self._ca.cert_pem.write_to_path(folder / "ca.pem")
        self.issue("server", *(hosts or ["127.0.0.1"]))
        self.issue("client", "client.test")
        self.tls = replayring.Tls(folder / "ca.pem")
        self.mutual_tls = replayring.Tls(*self._paths("ca.pem", "client.pem", "client.key"))

    def _paths(self, *names):
        return [str(self.folder / name) for name in names]

    def issue(self, name, *hosts):
        certificate = self._ca.issue_cert(*hosts)
        certificate.private_key_pem.write_to_path(self.folder / f"{name}.key")
        certificate.cert_chain_pems[0].write_to_path(self.folder / f"{name}.pem")

    def flags(self, mutual=False):
        cert, key, ca = self._paths("server.pem", "server.key", "ca.pem")
        return ["--tls-cert", cert, "--tls-key", key, *(["--tls-client-ca", ca] if mutual else [])]

    def client_flags(self):
        ca, cert, key = self._paths("ca.pem", "client.pem", "client.key")
        return ["--tls-ca", ca, "--tls-cert", cert, "--tls-key", key]
