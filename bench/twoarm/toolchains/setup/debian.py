"""What stands in on conda-forge for the packages that a project installs with apt.

Only listed names are looked for: elsewhere, a package of the same name can be quite another thing.
"""

import re
from collections.abc import Collection, Iterable

# By a pattern for apt's names.
_LIBRARIES = {
    r"libpq(5|-dev)": "libpq",
    r"(default-)?lib(mysqlclient|mariadb|mariadbclient)-dev(-compat)?": "mysql-devel<9",  # which dropped older logins
    r"libsqlite3-(0|dev)": "libsqlite",
    r"unixodbc(-dev)?": "unixodbc",
    r"libxml2-(dev|utils)": "libxml2-devel",
    r"libxslt1?-dev": "libxslt",
    r"libxmlsec1(-dev|-openssl)?": "libxmlsec1",
    r"libyaml-dev": "yaml",
    r"libffi-dev": "libffi",
    r"libssl-dev": "openssl",
    r"libsodium(23|-dev)": "libsodium",
    r"libkrb5-dev": "krb5",
    r"libldap2?-dev": "openldap",
    r"libsasl2-dev": "cyrus-sasl",
    r"libcurl4-\w+-dev": "libcurl",
    r"libssh2-1-dev": "libssh2",
    r"libzmq3?-dev": "zeromq",
    r"librdkafka-dev": "librdkafka",
    r"libmemcached-dev": "libmemcached",
    r"libpcap(0\.8)?-dev": "libpcap",
    r"libseccomp-dev": "libseccomp",
    r"libusb-1\.0-0(-dev)?": "libusb",
    r"libuv1-dev": "libuv",
    r"libevent-dev": "libevent",
    r"zlib1g-dev": "zlib",
    r"libbz2-dev": "bzip2",
    r"liblzma-dev": "xz",
    r"liblz4-dev": "lz4-c",
    r"libzstd-dev": "zstd",
    r"libsnappy-dev": "snappy",
    r"libarchive(13|-dev)": "libarchive",
    r"libmagic(1|-dev)": "libmagic",
    r"libicu-dev": "icu",
    r"libpcre2-dev": "pcre2",
    r"libgmp3?-dev": "gmp",
    r"libmpfr-dev": "mpfr",
    r"libhdf5-dev": "hdf5",
    r"libjpeg(8|-turbo8|62-turbo)?-dev": "libjpeg-turbo",
    r"libpng-dev": "libpng",
    r"libtiff5?-dev": "libtiff",
    r"libwebp-dev": "libwebp",
    r"libfreetype6?-dev": "freetype",
    r"libcairo2(-dev)?": "cairo",
    r"libpango-?1\.0-(0|dev)": "pango",
    r"libsndfile1(-dev)?": "libsndfile",
    r"libportaudio2|portaudio19-dev": "portaudio",
    r"libgeos(-c1v5|-dev)": "geos",
    r"libproj-dev": "proj",
    r"libgdal-dev|gdal-bin": "libgdal-core",
}
# Each by the program that shows that the box has it already.
_PROGRAMS = {
    r"build-essential|gcc|clang": ("c-compiler", "cc"),
    r"build-essential|g\+\+": ("cxx-compiler", "c++"),
    r"build-essential|make": ("make", "make"),
    r"pkg-?conf(ig)?": ("pkg-config", "pkg-config"),
    r"gfortran": ("fortran-compiler", "gfortran"),
    r"cmake": ("cmake", "cmake"),
    r"ninja-build": ("ninja", "ninja"),
    r"swig": ("swig", "swig"),
    r"gettext": ("gettext", "msgfmt"),
    r"protobuf-compiler": ("libprotobuf", "protoc"),
    r"graphviz": ("graphviz", "dot"),
    r"pandoc": ("pandoc", "pandoc"),
    r"ffmpeg": ("ffmpeg", "ffmpeg"),
    r"poppler-utils": ("poppler", "pdftotext"),
    r"sqlite3": ("sqlite", "sqlite3"),
    r"ripgrep": ("ripgrep", "rg"),
    r"jq": ("jq", "jq"),
    r"zsh": ("zsh", "zsh"),
}
PROGRAMS = [program for _, program in _PROGRAMS.values()]


def on_conda_forge(names: Iterable[str], missing_programs: Collection[str]) -> list[str]:
    """The packages for those of apt's names that are known. Headers come with a compiler and pkg-config."""
    names = {name.partition("=")[0] for name in names}

    def is_named(pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in names)

    libraries = [package for pattern, package in _LIBRARIES.items() if is_named(pattern)]
    if libraries and is_named(r".*-dev"):
        names |= {"gcc", "pkg-config"}
    programs = [
        package for pattern, (package, has) in _PROGRAMS.items() if has in missing_programs and is_named(pattern)
    ]
    return sorted({*libraries, *programs})
