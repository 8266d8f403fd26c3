"""An RFC 3161 authority on loopback, which `openssl ts` answers for."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

CONFIG = """
[req]
distinguished_name = name
[name]
[root]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[signer]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = critical, timeStamping
[tsa]
default_tsa = stamps
[stamps]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
"""


class Authority:
    def __init__(self, folder):
        self.folder, self.root, self.queries = folder, folder / "root.pem", []
        self.answer = self.sign
        folder.mkdir()
        (folder / "config").write_text(CONFIG)
        for name, issuer in (("root", ""), ("signer", "-CA root.pem -CAkey root.key")):
            self.openssl(
                f"req -x509 -config config -extensions {name} -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
                f"-days 36500 -subj /CN={name} -keyout {name}.key -out {name}.pem {issuer}"
            )

    def openssl(self, arguments):
        return subprocess.run(["openssl", *arguments.split()], cwd=self.folder, capture_output=True, check=True).stdout

    def sign(self, query):
        (self.folder / "query").write_bytes(query)
        return self.openssl("ts -reply -config config -queryfile query")

    def __enter__(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                authority.queries.append(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(authority.answer(authority.queries[-1]))

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
