"""The code that was measured: SoftwareProject and ImplementationRevision."""

from typing import Literal

from ledger.manifests import fields as f
from ledger.shapes import Strict


class ProjectHost(Strict):
    kind: Literal["github", "huggingface", "gitlab", "other"]
    id: f.Text200


class Package(Strict):
    ecosystem: f.Token
    name: f.Text200


class SoftwareProject(Strict):
    name: f.Text200
    kind: Literal["library", "individual", "vendor"] | None = None
    repository: f.HttpsUrl | None = None
    homepage: f.HttpsUrl | None = None
    host: ProjectHost | None = None
    packages: list[Package] | None = None


class ProjectRevision(Strict):
    repository: f.HttpsUrl | None = None
    commit: f.Commit | None = None
    version: f.Text100 | None = None
    tree_digest: f.Digest | None = None


class OperationRef(Strict):
    spec_digest: f.Digest


class EntryPoint(Strict):
    language: f.Token
    path: f.Text500 | None = None
    symbol: f.Text200 | None = None
    interface: f.Token | None = None


class Support(Strict):
    """Five sets, written as lists. They are sorted before the digest is taken."""

    hardware_architectures: list[f.Token]
    dtypes: list[f.Token]
    products_tested: list[f.Text100] | None = None
    axes: list[f.Text200] | None = None
    layouts: list[f.Text50] | None = None


class SourceFile(Strict):
    content_digest: f.Digest
    file_name: f.Text200 | None = None
    size_bytes: f.Count | None = None


class Install(Strict):
    kind: Literal["git", "pip", "package", "container", "source"]
    repository: f.HttpsUrl | None = None
    commit: f.Commit | None = None
    package: f.Text200 | None = None
    version: f.Text100 | None = None
    command: f.Text1000 | None = None


class BuildVariant(Strict):
    name: f.Name
    install: Install
    requirements: dict[f.Token, f.Text200] | None = None


class LicenseEvidence(Strict):
    path: f.Text500
    digest: f.Digest | None = None


class Licensing(Strict):
    declared: f.Text200 | None = None
    concluded: f.Text200 | None = None
    evidence: LicenseEvidence | None = None


class ImplementationRevision(Strict):
    project_revision: ProjectRevision
    operation: OperationRef
    callable: EntryPoint
    support: Support
    licensing: Licensing
    source: SourceFile | None = None
    build_variants: list[BuildVariant] | None = None
