"""Checks the documentation. Usage, from the project's root: check.py OBJECT, where OBJECT is nnk's implementation.

A block with main() is a program. It must succeed, and its output must equal the next `text` block, if one precedes the
next C block. A block that includes a header is compiled by itself, and one with private names is compiled after the
implementation. Any other block is compiled as the body of a function, after context.h.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

HEADERS = [Path("nnk.h"), Path("extras/nnk_opencl.h")]
MANUAL = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
PAGES = MANUAL + [
    page for directory in ("examples", "tests", "bench") for page in sorted(Path(directory).rglob("*.md"))
]
FLAGS = ["-Wall", "-Wextra", "-pedantic", "-Wvla", "-Werror", "-I.", "-Iextras", "-Itests/build/docs", "-DNNK_NO_SIMD"]
COMPILERS = {
    "c": [*shlex.split(os.environ.get("CC", "cc")), "-std=c99", *FLAGS, "-x", "c", "-"],
    "cpp": [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++11", *FLAGS, "-x", "c++", "-"],
}
FRAGMENT_FLAGS = ["-fsyntax-only", "-fopenmp", "-Wno-unused"]


def run_command(command, text=""):
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=300, check=True).stdout


TREES = {
    page.resolve(): ElementTree.fromstring(run_command(["cmark-gfm", "-e", "table", "-t", "xml", "--sourcepos", page]))
    for page in PAGES
}


def find_nodes(page, kind):
    return TREES[page.resolve()].findall(f".//{{*}}{kind}")


def check_code(path, line, language, code, expected_output=None):
    located_code = f'#line {line} "{path}"\n{code}'
    try:
        if "int main(" in code:
            with tempfile.TemporaryDirectory() as directory:
                program = Path(directory, "program")
                run_command(
                    [*COMPILERS[language], "-x", "none", sys.argv[1], "-lm", "-ldl", "-o", program], located_code
                )
                actual_output = run_command([program])
            if expected_output not in (None, actual_output):
                yield f"{path}:{line}: the program prints\n{actual_output}"
        elif "nnk__" in code:
            run_command(
                [*COMPILERS[language], *FRAGMENT_FLAGS, "-DNNK_IMPLEMENTATION"], '#include "nnk.h"\n' + located_code
            )
        elif "#include" in code:
            run_command([*COMPILERS[language], *FRAGMENT_FLAGS], located_code)
        else:
            function = f'#include "context.h"\nint fragment(void) {{\n{located_code}\nreturn 0;\n}}\n'
            run_command([*COMPILERS[language], *FRAGMENT_FLAGS], function)
    except subprocess.CalledProcessError as error:
        yield f"{path}:{line}: status {error.returncode}\n{error.stdout}{error.stderr}"


def check_code_blocks():
    for page in MANUAL:
        blocks = find_nodes(page, "code_block")
        for index, block in enumerate(blocks):
            if block.get("info") not in COMPILERS or '#include "net.h"' in block.text:  # tests/converter runs that one
                continue
            line = int(block.get("sourcepos").split(":")[0]) + 1
            following = takewhile(lambda later: later.get("info") not in COMPILERS, blocks[index + 1 :])
            output = next((later.text for later in following if later.get("info") == "text"), None)
            yield from check_code(page, line, block.get("info"), block.text, output)


def check_header_examples():
    for header in HEADERS:
        header_comment = re.sub(r"^ \*", "", header.read_text().split("\n#")[0], flags=re.M)
        examples = [match for match in re.finditer(r"(^   .*\n)+", header_comment, re.M) if ");\n" in match[0]]
        if not examples:
            yield f"{header}: no example in the opening comment"
        for example in examples:
            yield from check_code(header, header_comment.count("\n", 0, example.start()) + 1, "c", example[0])


def get_anchors(page):
    """Returns the anchors that GitHub generates for the page's headings."""
    titles = ("".join(part.text for part in heading if part.text) for heading in find_nodes(page, "heading"))
    return {re.sub(r"[^\w -]", "", title.strip().lower()).replace(" ", "-") for title in titles}


def get_link_targets(page):
    for link in find_nodes(page, "link") + find_nodes(page, "image"):
        url = urlsplit(link.get("destination"))
        if not url.scheme:
            yield (page.parent / unquote(url.path or page.name)).resolve(), url


def check_links():
    for page in PAGES:
        for target, url in get_link_targets(page):
            if not target.exists() or (url.fragment and target in TREES and url.fragment not in get_anchors(target)):
                yield f"{page}: broken link to {url.geturl()}"


def check_readme_links_every_page():
    linked = {target for target, _ in get_link_targets(MANUAL[0])}
    yield from (f"README.md: no link to {page}" for page in MANUAL[1:] if page.resolve() not in linked)


def find_nnk_names(text):
    return set(re.findall(r"\b(?:nnk|NNK)_\w*[A-Za-z0-9]\b(?!\.h)", text))


def check_api_page_is_complete():
    public = set()
    for header in [*Path("src/api").glob("*.h"), Path("src/opencl/api.h")]:
        code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
        public |= set(re.findall(r"(?<!struct )\b(nnk_[a-z]\w*)", code) + re.findall(r"#define (NNK_[A-Z]\w*)", code))
    if not {"nnk_conv", "nnk_shape", "nnk_opencl_open", "NNK_VERSION"} <= public:
        yield "the API's names were not found"
    yield from (
        f"docs/api.md lacks {name}" for name in sorted(public - find_nnk_names(Path("docs/api.md").read_text()))
    )


def check_names_exist():
    sources = [file for directory in ("src", "examples") for file in Path(directory).rglob("*.[ch]")]
    known = find_nnk_names("".join(file.read_text() for file in sources))
    for page in MANUAL:
        defined_here = find_nnk_names("".join(block.text for block in find_nodes(page, "code_block")))
        mentioned = find_nnk_names(" ".join(span.text for span in find_nodes(page, "code")))
        yield from (f"{page}: the source has no {name}" for name in sorted(mentioned - known - defined_here))


CHECKS = (
    check_code_blocks,
    check_header_examples,
    check_links,
    check_readme_links_every_page,
    check_api_page_is_complete,
    check_names_exist,
)
errors = [error for check in CHECKS for error in check()]
print(*errors, f"docs: {len(errors)} FAILED" if errors else "docs: passed", sep="\n")
sys.exit(bool(errors))
