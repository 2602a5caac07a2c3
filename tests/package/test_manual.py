# SPDX-License-Identifier: BSD-3-Clause
"""The manual's code compiles, and its links lead somewhere."""

import fnmatch
import re
import shlex
import sys
from pathlib import Path

import pytest
from tree import PUBLIC_INCLUDES, SOURCE, STRICT, run

PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("doc/**/*.md")])


def fragments(language):
    """Each in a function of its own, unless it is a whole program."""
    for page in PAGES:
        text = page.read_text()
        for found in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, found.start(1)) + 1
            yield f'#line {line} "{page}"\n{found[1]}'


@pytest.mark.parametrize("language, compiler, names", [("cpp", "g++ -xc++ -std=c++20", "manual_names.hpp"),
                                                       ("c", "gcc -xc -std=gnu11", "manual_names.h")])
def test_the_code_compiles(language, compiler, names):
    programs = [each for each in fragments(language) if "int main(" in each]
    pieces = [f"void fragment_{number}(void) {{\n{each}}}\n"
              for number, each in enumerate(fragments(language)) if each not in programs]
    assert pieces
    command = [*compiler.split(), "-fsyntax-only", *STRICT, "-Wno-unused", f"-I{SOURCE / 'lib'}",
               *(f"-I{path}" for path in PUBLIC_INCLUDES),
               *shlex.split(run("pkg-config", "--cflags", "libdpdk").replace("-I", "-isystem")), "-"]
    for source in [(Path(__file__).parent / names).read_text() + "".join(pieces), *programs]:
        run(*command, input=source)


@pytest.mark.parametrize("language, parser", [("sh", ["bash", "-n"]), ("python", [sys.executable, "-m", "ast"])])
def test_the_scripts_parse(language, parser):
    scripts = list(fragments(language))
    assert scripts
    for script in scripts:
        run(*parser, input=script)


def public_names(header):
    code = re.sub(r"//.*|#.*", "", header.read_text())
    code = re.sub(r"^private:.*?^};|^namespace (core|cm|channel|driver|memory) {.*?^}", "", code, flags=re.M | re.S)
    types = re.findall(r"^(?:enum class|class|struct|using)(?: RDMADEV_API| \[\[nodiscard]])? ([A-Z]\w+)", code, re.M)
    calls = re.findall(r"^(?: {4})?(?!return|static_assert)\S[^=(\n]* \*?([a-z_]+)\(", code, re.M)
    return {*types, *calls} - {"bool", "operator"}


def test_the_reference_has_every_public_name_and_no_other():
    declared = set().union(*map(public_names, SOURCE.glob("lib/*/include/rdmadev/*.hpp")))
    listed = set(re.findall(r"`(?!rdmadev|noexcept)(\w+)`", (SOURCE / "doc/reference.md").read_text()))
    assert sorted(declared ^ listed) == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    assert [f"{page.name}: {target}#{anchor}" for page in PAGES for target, anchor in links(page)
            if not target.exists() or anchor and anchor not in anchors(target)] == []


def test_every_page_is_linked_to():
    linked = {target for page in PAGES for target, _ in links(page) if target != page}
    assert [page.name for page in PAGES if page not in linked] == ["README.md"]


def test_the_page_on_writing_a_pmd_names_only_what_a_driver_has():
    headers = [*SOURCE.glob("lib/rdmadev/[bdi]*/**/*.hpp"), *SOURCE.glob("drivers/common/**/*.hpp")]
    declared = {word for header in headers for word in re.findall(r"\w+", re.sub(r"//.*", "", header.read_text()))}
    quoted = re.findall(r"`([\w:.]+)(?:\(.*?)?`", (SOURCE / "doc/writing-a-pmd.md").read_text())
    named = {word for text in quoted if "." not in text for word in text.split("::")}
    assert len(named) > 40
    assert sorted(named - declared) == ["acme", "library_sources"]


@pytest.mark.parametrize("page", ["doc/faults.md", "doc/troubleshooting.md"])
def test_tables_name_only_tests_that_exist(page):
    code = "".join(path.read_text() for path in SOURCE.glob("tests/**/*") if path.suffix in (".cpp", ".py"))
    tests = {*map(".".join, re.findall(r"^TEST(?:_[FP])?\((\w+),\s+(\w+)\)", code, re.MULTILINE)),
             *re.findall(r"^def (\w+)\(", code, re.MULTILINE)}
    named = set()
    for table in re.findall(r"^\|.+\| Test \|.*\n(?:\|.*\n)+", (SOURCE / page).read_text(), re.MULTILINE):
        rows = [[cell.strip() for cell in line.split("|")] for line in table.splitlines()]
        named.update(*(re.findall(r"`(.*?)`", row[rows[0].index("Test")]) for row in rows))
    assert len(named) > 20
    assert sorted(name for name in named if not fnmatch.filter(tests, name)) == []
