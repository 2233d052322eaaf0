"""The table in docs/operators.md is generated. Run this file as a script to write it again."""

from collections import defaultdict

import onnx
from places import ROOT

import marquet

PAGE = ROOT / "docs" / "operators.md"
MARK = "<!-- The rest is written by tests/python/test_operator_table.py. -->\n"
FIRST_OPSET = 7


def standard_versions():
    """For each operator of the default domain, the opsets that gave it a meaning still met from FIRST_OPSET on."""
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].add(max(schema.since_version, FIRST_OPSET))
    return dict(sorted(versions.items()))


def generated_part():
    known, versions = marquet.operators(), standard_versions()
    lines = [f"\n## The default domain, as of onnx {onnx.__version__.rpartition('.')[0]}\n"]
    lines += ["| Operator | Versions | Runs on |", "| --- | --- | --- |"]
    for name, opsets in versions.items():
        lines.append(f"| {name} | {', '.join(map(str, sorted(opsets)))} | {known.get(name, 'left out')} |")
    domains = defaultdict(list)
    for name in sorted(known.keys() - versions.keys()):
        domain, _, operator = name.rpartition(".")
        domains[domain or "The default domain, outside the standard"].append(operator)
    lines += ["\n## Other operators\n", "| Domain | Operators |", "| --- | --- |"]
    lines += [f"| {domain} | {', '.join(names)} |" for domain, names in sorted(domains.items())]
    return "\n".join(lines) + "\n"


def test_the_page_is_up_to_date():
    assert PAGE.read_text().partition(MARK)[2] == generated_part()


def test_only_text_and_image_decoding_are_left_out():
    left_out = standard_versions().keys() - marquet.operators().keys()
    strings = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"}
    assert left_out == strings | {"ImageDecoder"}


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + generated_part())
