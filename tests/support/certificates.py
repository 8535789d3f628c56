"""A private CA and the certificates that it signs, made with openssl."""

import subprocess

from tests.support.needs import program

KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]


def _openssl(folder, *arguments):
    subprocess.run([program("openssl"), *arguments], cwd=folder, check=True, capture_output=True)


def authority(folder, name):
    _openssl(
        folder, "req", "-x509", *KEY, "-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"
    )


def certificate(folder, name, signer, address="127.0.0.1", days=2):
    request = ["-keyout", f"{name}.key", "-out", f"{name}.csr", "-subj", f"/CN={name}"]
    _openssl(folder, "req", *KEY, *request)
    (folder / f"{name}.ext").write_text(f"subjectAltName=IP:{address}\n")
    signing = [
        "-CA",
        f"{signer}.crt",
        "-CAkey",
        f"{signer}.key",
        "-days",
        str(days),
        "-extfile",
        f"{name}.ext",
    ]
    _openssl(folder, "x509", "-req", "-in", f"{name}.csr", *signing, "-out", f"{name}.crt")


def tls_listener(certs, port, name="server", protocol="mqtt"):
    return (
        f"listener {port} 127.0.0.1\nprotocol {protocol}\nrequire_certificate true\n"
        f"cafile {certs}/ca.crt\ncertfile {certs}/{name}.crt\nkeyfile {certs}/{name}.key\n"
    )


def identity(certs, ca="ca"):
    return {
        "ca_file": certs / f"{ca}.crt",
        "cert_file": certs / "client.crt",
        "key_file": certs / "client.key",
    }
