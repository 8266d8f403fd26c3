"""The settings that `init` writes for a project that no other toolchain knows."""

import posixpath

from twoarm.repository.trees import Tree

EXAMPLE = """\
# This section is needed. Its commands are examples; docs/toolchains.md says more.
# custom:
#   setup: make deps  # with the network on. It may write to /opt/env, HOME and the workspace
#   test: cmake -B build && cmake --build build && ctest --test-dir build --output-junit $TWOARM_REPORTS/all.xml
#   reports: []       # patterns, for JUnit XML that the command leaves in the workspace instead
"""
_CARGO = """\
# A start for Cargo. It has been tried only on a small project without dependencies.
packages: [rust, cargo-nextest]
before_tests: cargo test --offline --workspace --no-run
custom:
  setup: |
    mkdir -p ~/.cargo /opt/env/vendor
    cargo vendor --respect-source-config /opt/env/vendor >/tmp/config.toml
    mv /tmp/config.toml ~/.cargo
    echo 'profile.twoarm.junit.path = "junit.xml"' >/opt/env/nextest.toml
    cargo test --offline --workspace --no-run
  test: >-
    cargo nextest run --offline --workspace --no-fail-fast --retries 0
    --tool-config-file twoarm:/opt/env/nextest.toml --profile twoarm
  reports: [target/nextest/twoarm/junit.xml]
"""
# Maven downloads what runs the tests only once there is a test to run.
_MAVEN = """\
# A start for Maven. It has been tried only on a small project.
packages: [maven, openjdk=17]
variables:
  MAVEN_OPTS: -Dmaven.repo.local=/opt/env/maven
custom:
  setup: |
    mvn --batch-mode test -Dmaven.test.failure.ignore
    find /opt/env/maven -name _remote.repositories -delete
    git clean -fdxq
  test: >-
    mvn --batch-mode --offline test -Dmaven.test.failure.ignore -Dsurefire.rerunFailingTestsCount=0
    -Dcheckstyle.skip -Dspotless.check.skip -Djacoco.skip
  reports: [target/surefire-reports/TEST-*.xml]
"""
_GRADLE = """\
# A start for Gradle. It is untested.
packages: [{packages}]
custom:
  setup: |
    {gradle} --no-daemon --continue test || {gradle} --no-daemon testClasses
    git clean -fdxq
  test: {gradle} --no-daemon --no-build-cache --offline --continue test
  reports: [build/test-results/**/TEST-*.xml]
"""
_WITH_GRADLE = _GRADLE.format(packages="gradle, openjdk=17", gradle="gradle")
# By the file that shows the build tool.
_STARTS = {
    "Cargo.toml": _CARGO,
    "pom.xml": _MAVEN,
    "gradlew": _GRADLE.format(packages="openjdk=17", gradle="sh gradlew"),
    **dict.fromkeys(["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"], _WITH_GRADLE),
}


def proposed_start(tree: Tree, folder: str) -> str | None:
    """Lines for study.yaml, if the project's build tool is known. The first is a comment that says which."""
    return next((start for name, start in _STARTS.items() if posixpath.join(folder, name) in tree), None)
