"""The members and spellings by which a manifest is recognised in a text."""

import re

BUNDLE_MEMBERS = ("run", "protocol", "environment")
SUBMISSION_MEMBERS = ("projects", "operations", "workloads", "implementations", "runs")
TOP_KEY = "|".join(("apiVersion", "kind", "metadata", "spec", *BUNDLE_MEMBERS, *SUBMISSION_MEMBERS))

JSON_START = re.compile(rf'(?:\[\s*)?\{{\s*"(?:{TOP_KEY})"\s*:')
YAML_MARK = re.compile(r"(?:^|[{,])[ \t-]*apiVersion[ \t]*:", re.MULTILINE)
YAML_TOP_KEY = re.compile(rf"^[\"']?(?:{TOP_KEY})[\"']?[ \t]*:", re.MULTILINE)


def opens_as_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))
