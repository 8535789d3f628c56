"""TLS contexts for the broker and for /metrics, and failures in words that name the remedy."""

import ipaddress
import ssl
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.errors import InputError

SECURE = ("mqtts:", "wss:")
# OpenSSL's X509_V_ERR numbers.
_UNKNOWN_CA = {2, 7, 18, 19, 20, 21}
_OUT_OF_DATE = {9, 10}
_WRONG_NAME = {62, 64}


def client_context(settings: Mqtt) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(f"{settings.ca_file}: no CA certificate in PEM form ({_reason(error)})") from None
    # Python 3.13 and later would refuse the many private CAs that were made without key usage extensions.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.tls_insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if settings.cert_file:
        _identify(context, settings.cert_file, settings.key_file)
    return context


def server_context(cert_file: Path, key_file: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    _identify(context, cert_file, key_file)
    return context


def explain(error: ssl.SSLError) -> str:
    """Why a TLS connection to the broker failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        said = error.verify_message.rstrip(".")
        if error.verify_code in _UNKNOWN_CA:
            return (
                f"TLS: unknown CA ({said}); set mqtt.ca_file to the CA that signed the broker's certificate"
            )
        if error.verify_code in _OUT_OF_DATE:
            return f"TLS: the broker's {said}; renew it, or set this machine's clock"
        if error.verify_code in _WRONG_NAME:
            return f"TLS: {said}; in mqtt.url, use a name that the broker's certificate lists"
        return f"TLS: the broker's certificate was refused ({said})"
    reason = _reason(error)
    if "alert" in reason:
        return f"TLS: the broker refused this client ({reason}); check mqtt.cert_file and mqtt.key_file"
    return f"TLS: {reason}; check that this port speaks TLS"


def risks(settings: Mqtt) -> Iterator[str]:
    """Where these settings leave the connection unprotected."""
    if settings.url.startswith(SECURE):
        if settings.tls_insecure:
            yield "with mqtt.tls_insecure, anyone on the way can pose as the broker; set mqtt.ca_file instead"
    elif settings.password and not _is_loopback(urlsplit(settings.url).hostname or ""):
        yield "the password crosses the network unencrypted; use mqtts:// or wss://"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _identify(context: ssl.SSLContext, cert_file: Path, key_file: Path | None) -> None:
    try:
        # An empty passphrase fails at once on an encrypted key, where OpenSSL would prompt and wait.
        context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        files = f"{cert_file} and {key_file}" if key_file else cert_file
        raise InputError(
            f"{files}: not a PEM certificate with its unencrypted key ({_reason(error)})"
        ) from None


def _reason(error: OSError) -> str:
    return str(getattr(error, "reason", None) or error.strerror or error).replace("_", " ").lower()
