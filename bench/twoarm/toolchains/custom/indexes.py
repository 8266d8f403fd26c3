"""The user's certificates and index settings, for every package manager that a set-up command is likely to call."""

import base64
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import tomlkit
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from twoarm.core.errors import BadInput
from twoarm.core.files import File
from twoarm.sandbox.interface import BASE_VARIABLES, HOME
from twoarm.toolchains.installer import NAME_CERTIFICATES, SETTINGS, settings_files, user_variables
from twoarm.toolchains.node.install import npm_settings, npm_variables

_USER_SETTINGS = re.compile(
    r"PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|PROXY)|CARGO_(REGISTRIES_.*|HTTP_PROXY)|ORG_GRADLE_PROJECT_(?!sign).*"
)
_TAKE_CERTIFICATES = (*NAME_CERTIFICATES, "npm_config_cafile", "GIT_SSL_CAINFO")
_TRUST_STORE, _TRUST_STORE_PASSWORD = ".truststore.p12", "changeit"  # Java's usual one; the store holds no secret
# How Maven's and Gradle's files refer to a variable.
_REFERENCE = re.compile(r"""(?:\$\{env\.|getenv\(["']|environmentVariable\(["'])(\w+)""")
# A key for signing releases, and paths of this machine.
_NOT_FOR_INDEXES = re.compile(
    rb"(?mi)^\s*(signing|org\.gradle\.java\.home).*$|<localRepository>[^<]*</localRepository>"
)
_LOGIN = re.compile(r"://([^/\s@\"'<>]+)@")
_SECRET = re.compile(
    r"""(?i)(?:pass(?:word|phrase)?|token|secret|auth|ident|key)\w*["']?[ \t]*[=:>][ \t]*["']?(?:Bearer )?([^\s"'<]+)"""
)
_ORDINARY = re.compile(r".{,7}|[A-Za-z][a-z]{,14}")  # hiding such a word everywhere would spoil other text


@dataclass(frozen=True)
class Indexes:
    """What a box needs to reach the user's indexes."""

    files: list[File]  # for HOME
    variables: Mapping[str, str]
    secrets: list[str]  # the credentials in those, in each form that a program may write down. The longest first


def user_indexes() -> Indexes:
    files, of_uv = [*npm_settings(), *_other_files()], settings_files()
    text = "\n".join(file.content.decode(errors="replace") for file in [*files, of_uv["UV_CONFIG_FILE"]])
    named = _REFERENCE.findall(text)
    chosen = {name: value for name, value in os.environ.items() if name in named or _USER_SETTINGS.fullmatch(name)}
    variables = {
        name: value for name, value in (npm_variables() | chosen).items() if name not in (*BASE_VARIABLES, "PATH")
    }
    filled = re.sub(r"\$\{(?:env\.)?(\w+)\}", lambda used: variables.get(used[1], ""), text)
    assignments = (f"{name}={value}" for name, value in {**user_variables(), **variables}.items())
    secrets = sorted(set(_secrets_in("\n".join([filled, *assignments]))), key=len, reverse=True)
    if certificates := of_uv.get("SSL_CERT_FILE"):
        files.append(File(_TRUST_STORE, _trust_store(certificates.content)))
        variables |= dict.fromkeys(_TAKE_CERTIFICATES, f"{SETTINGS}/{certificates.path}")
        store = "-Djavax.net.ssl.trustStore"
        variables["JAVA_TOOL_OPTIONS"] = f"{store}={HOME}/{_TRUST_STORE} {store}Password={_TRUST_STORE_PASSWORD}"
    return Indexes(files, variables, secrets)


def _other_files() -> Iterator[File]:
    """Those of pip, Cargo, Maven and Gradle."""
    home = Path.home()
    config, gradle = _place("XDG_CONFIG_HOME", home / ".config"), _place("GRADLE_USER_HOME", home / ".gradle")
    for_pip = [_place("PIP_CONFIG_FILE", config / "pip/pip.conf"), home / ".pip/pip.conf", Path("/etc/pip.conf")]
    paths = {".config/pip/pip.conf": next(filter(Path.is_file, for_pip), for_pip[0])}
    paths |= {f".m2/{name}": home / ".m2" / name for name in ("settings.xml", "settings-security.xml")}
    for pattern in ("gradle.properties", "init.gradle*", "init.d/*"):
        paths |= {f".gradle/{path.relative_to(gradle)}": path for path in gradle.glob(pattern)}
    for name, path in paths.items():
        if path.is_file():
            yield File(name, _NOT_FOR_INDEXES.sub(b"", path.read_bytes()))
    if tables := _cargo_tables(_place("CARGO_HOME", home / ".cargo")):
        yield File(".cargo/config.toml", tomlkit.dumps(tables).encode())


def _place(variable: str, usual: Path) -> Path:
    return Path(os.environ.get(variable) or usual)


def _cargo_tables(folder: Path) -> dict[str, dict[str, object]]:
    """Only what downloads need: neither this machine's linker, nor the token that publishes to crates.io."""
    tables: dict[str, dict[str, object]] = {}
    for path in filter(Path.is_file, (folder / "config", folder / "config.toml", folder / "credentials.toml")):
        try:
            document = tomlkit.parse(path.read_bytes()).unwrap()
        except ValueError as error:
            raise BadInput(f"Cargo's settings in {path} are not TOML.") from error
        for name in ("source", "registries", "registry", "net", "http"):
            for key, value in document.get(name, {}).items():
                if key not in ("token", "cainfo"):
                    earlier = tables.setdefault(name, {}).get(key)
                    tables[name][key] = earlier | value if isinstance(earlier, dict) else value
    return tables


def _secrets_in(text: str) -> Iterator[str]:
    words = _SECRET.findall(text)
    for login in _LOGIN.findall(text):
        password = login.partition(":")[2] or login
        words += [password, unquote(password)]
        if ":" in login:
            yield from (f"{login}@", base64.b64encode(unquote(login).encode()).decode())
    yield from (word for word in words if not _ORDINARY.fullmatch(word) and not word.startswith(("/", "$", "System.")))


def _trust_store(bundle: bytes) -> bytes:
    """The certificates in the only form that Java reads."""
    certificates: list[pkcs12.PKCS12Certificate] = []
    with warnings.catch_warnings(action="ignore"):  # some old roots break today's rules
        for block in re.findall(rb"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", bundle):
            with suppress(ValueError):
                name = str(len(certificates)).encode()
                certificates.append(pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(block), name))
    encryption = BestAvailableEncryption(_TRUST_STORE_PASSWORD.encode())
    return pkcs12.serialize_java_truststore(certificates, encryption) if certificates else b""
