"""Asks an RFC 3161 authority to date a lock's hash, and reads its answer."""

from datetime import datetime
from pathlib import Path

import httpx
from cryptography import x509
from rfc3161_client import (
    HashAlgorithm,
    PKIStatus,
    TimestampRequestBuilder,
    TimeStampResponse,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.storage import sha256

_SECONDS, _MAX_BYTES = 30, 1024**2
# The tags of the response, its token, the token's content, the signed data, and its certificates (RFC 3161, 5652).
_WAY_TO_CERTIFICATES = (0x30, 0x30, 0xA0, 0x30, 0xA0)


def request_timestamp(lock: bytes, authority: str) -> bytes:
    """The authority's signed reply. It learns the lock's hash and nothing else."""
    builder = TimestampRequestBuilder().data(lock).hash_algorithm(HashAlgorithm.SHA256)
    request = builder.nonce(nonce=True).cert_request(cert_request=True).build()
    try:
        reply = _post(authority, request.as_bytes())
        response = _decoded(reply, sha256(lock))
        if response.tst_info.nonce != request.nonce:
            raise ValueError("it answers another request")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Unfinished(
            f"The authority gave no timestamp ({error}). The lock is frozen, and the same command tries again."
        ) from error
    return reply


def read_timestamp(path: Path, lock_sha256: str, trust_root: Path | None = None) -> datetime:
    """The time in a stored reply. With no trust root its signature is not checked, so that is only a claim."""
    try:
        response = _decoded(path.read_bytes(), lock_sha256)
        if trust_root:
            VerifierBuilder(roots=_certificates(trust_root)).build().verify(response, bytes.fromhex(lock_sha256))
        return response.tst_info.gen_time
    except ValueError as error:
        raise Refused(f"{path} is not a timestamp of the lock: {error}.") from error
    except VerificationError as error:
        raise Refused(f"{path} is not signed by an authority that {trust_root} vouches for: {error}") from error


def _post(authority: str, query: bytes) -> bytes:
    headers, reply = {"Content-Type": "application/timestamp-query"}, b""
    with httpx.stream("POST", authority, content=query, headers=headers, timeout=_SECONDS) as response:
        if not response.is_success:
            raise ValueError(f"HTTP {response.status_code}")
        for chunk in response.iter_bytes():
            if len(reply := reply + chunk) > _MAX_BYTES:
                raise ValueError("its answer is larger than 1 MB")
    return reply


def _decoded(reply: bytes, lock_sha256: str) -> TimeStampResponse:
    response = decode_timestamp_response(_with_sorted_certificates(reply))
    if response.status != PKIStatus.GRANTED:
        raise ValueError(f"the request was refused: {' '.join(response.status_string) or 'no reason given'}")
    if response.tst_info.message_imprint.message.hex() != lock_sha256:
        raise ValueError("it is for another hash")
    return response


def _with_sorted_certificates(reply: bytes) -> bytes:
    """The reply with its certificates in DER order, as the decoder insists. No signature covers the order."""
    inside = reply
    for tag in _WAY_TO_CERTIFICATES:
        inside = next((content for whole, content in reversed(_elements(inside)) if whole[0] == tag), b"")
    in_order = b"".join(sorted(whole for whole, _ in _elements(inside)))
    return reply.replace(inside, in_order, 1)


def _elements(encoded: bytes) -> list[tuple[bytes, bytes]]:
    """Each ASN.1 value in a row, whole and without its tag and length. The decoder reports what is malformed."""
    elements, at = [], 0
    while at + 2 <= len(encoded):
        start, size = at + 2, encoded[at + 1]
        if size >= 0x80:
            start += size - 0x80
            size = int.from_bytes(encoded[at + 2 : start])
        elements.append((encoded[at : start + size], encoded[start : start + size]))
        at = start + size
    return elements


def _certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(
            f"{path} cannot be read as PEM certificates. `openssl x509 -inform der -in FILE` converts a binary one."
        ) from error
