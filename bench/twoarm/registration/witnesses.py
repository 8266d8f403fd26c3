"""Who else has seen a lock's hash: an RFC 3161 authority, or a git tag. These come after the lock, so lie beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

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
from twoarm.core.storage import Record, digest, sha256, write_durably
from twoarm.protocol.files import PublicFiles
from twoarm.repository.git import as_user

_SECONDS, _MAX_BYTES = 30, 1024**2
# The tags of the response, its token, the token's content, the signed data, and its certificates (RFC 3161, 5652).
_WAY_TO_CERTIFICATES = (0x30, 0x30, 0xA0, 0x30, 0xA0)


def request_timestamp(lock: bytes, authority: str) -> bytes:
    """The authority learns the hash and nothing else."""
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
    """With no trust root the signature is not checked, so the time is only what the file says."""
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
    """DER sorts a set, and the decoder insists. Some authorities do not, and no signature covers the order."""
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


_LONGEST_PLACE = 500
_LOGIN = re.compile(r"://[^\s/]*@")  # a query stays, since it may be what names the post


class Witnesses(Record):
    format: Literal[1] = 1
    lock_sha256: str
    timestamp_sha256: str | None = None
    tag: str | None = None
    posted: tuple[str, ...] = ()
    checksum: str = ""  # shows damage, and proves nothing

    def summed(self) -> "Witnesses":
        checksum = digest(self.lock_sha256, self.timestamp_sha256, self.tag, self.posted)
        return self.model_copy(update={"checksum": checksum})


@dataclass(frozen=True)
class WitnessRequest:
    authority: str | None = None
    tag: bool = False
    posted: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.authority is not None and not re.match(r"https?://[^\s/]", self.authority, re.I):
            raise BadInput("--timestamp takes the address of an RFC 3161 authority, starting with http:// or https://.")
        if not all(0 < len(place.strip()) <= _LONGEST_PLACE for place in self.posted):
            raise BadInput(f"--posted takes an address or a few words, of at most {_LONGEST_PLACE} characters.")

    @property
    def is_empty(self) -> bool:
        return not (self.authority or self.tag or self.posted)


def read_witnesses(paths: PublicFiles, lock_sha256: str) -> Witnesses:
    if not paths.witnesses.exists():
        return Witnesses(lock_sha256=lock_sha256)
    witnesses = Witnesses.load(paths.witnesses)
    if witnesses.lock_sha256 != lock_sha256:
        raise Refused(f"{paths.witnesses} is for another lock than {paths.lock}.")
    if witnesses.summed().to_json() != paths.witnesses.read_bytes():
        raise Refused(f"{paths.witnesses} has changed since it was written. Restore it.")
    return witnesses


def add_witnesses(paths: PublicFiles, lock_sha256: str, wanted: WitnessRequest) -> Witnesses:
    """Each is saved as soon as it is had. The first timestamp stands, since an earlier one proves more."""
    witnesses = read_witnesses(paths, lock_sha256)

    def saved(**update: object) -> Witnesses:
        changed = witnesses.model_copy(update=update).summed()
        write_durably(paths.witnesses, changed.to_json())
        return changed

    if wanted.posted:
        places = (_LOGIN.sub("://", " ".join(place.split())) for place in wanted.posted)
        witnesses = saved(posted=tuple(dict.fromkeys([*witnesses.posted, *places])))
    if wanted.authority and not witnesses.timestamp_sha256:
        if not paths.timestamp.exists():
            write_durably(paths.timestamp, request_timestamp(paths.lock.read_bytes(), wanted.authority))
        read_timestamp(paths.timestamp, lock_sha256)
        witnesses = saved(timestamp_sha256=sha256(paths.timestamp.read_bytes()))
    if wanted.tag:
        witnesses = saved(tag=_tag(paths, lock_sha256))
    return witnesses


def _tag(paths: PublicFiles, lock_sha256: str) -> str:
    """In the repository that holds the study's folder."""
    tag = f"twoarm/{paths.name}"
    existing = as_user(paths.root, "cat-file", "tag", f"refs/tags/{tag}")
    if lock_sha256 not in existing.stdout:
        message = f"Register {paths.name}\n\nSHA-256 of {paths.lock.name}: {lock_sha256}"
        if (made := as_user(paths.root, "tag", "--annotate", "--message", message, tag)).returncode:
            raise Refused(
                f"The lock is frozen, but git could not make the tag {tag}: {made.stderr.strip()}\n"
                "The study's folder has to be in a git repository that has a commit, and no other tag of that name."
            )
    return tag
