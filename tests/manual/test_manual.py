"""Runs the commands and snippets of the README and docs/. `make test-manual` calls it.

A page's blocks share a folder, which looks like the checkout and has `program` and `program.c`.
A comment on the line above a block says how it is tested:

    (none, on sh)   it is run, with an installed oxshmem on the path
    (none, on code) its lines stand, in order, in a file that another test runs; Rust is a doctest
    file: NAME      it is saved for the page's commands
    output          the commands above print its lines, in which … is any text
    fails           it is run, and must fail
    run by: PATH    that test runs it
    needs: WHAT     no test machine has WHAT, so it is skipped
"""

import os
import re
import subprocess
from collections import namedtuple
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^(?:<!-- ([^:\n]+?)(?:: (.+))? -->\n)?```(\S*)\n((?s:.*?))^```$", re.MULTILINE)
SLOW = re.compile(r"\b(make|cargo|pip|oxshmem (bench|verify)) ")
Block = namedtuple("Block", "page line how argument language text")


def read(page):
    text = page.read_text()
    return [
        Block(page, text.count("\n", 0, it.start()) + 1, *it.groups())
        for it in FENCE.finditer(text)
    ]


BLOCKS = [it for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] for it in read(page)]


def cases(wanted):
    return pytest.mark.parametrize(
        "block",
        [
            pytest.param(
                it,
                id=f"{it.page.name}:{it.line}",
                marks=[pytest.mark.long] * is_slow(it),
            )
            for it in BLOCKS
            if wanted(it)
        ],
    )


def is_slow(block):
    return block.language == "sh" and not block.argument and bool(SLOW.search(block.text))


def shell(script, folder):
    home = Path.home()
    env = {"CARGO_HOME": f"{home}/.cargo", "RUSTUP_HOME": f"{home}/.rustup", **os.environ}
    env |= {"HOME": str(folder), "OXSHMEM_CACHE_DIR": str(ROOT / "target/tmp/kernels")}
    return subprocess.run(
        ["timeout", "1800", "bash", "-ec", script],
        cwd=folder,
        env=env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    shared = tmp_path_factory.mktemp("programs")
    (shared / "program.c").write_text((ROOT / "examples/c/ring.c").read_text())
    assert shell("oshcc program.c -o program", shared).returncode == 0

    @cache
    def folder(page):
        made = tmp_path_factory.mktemp(page.stem)
        for entry in ROOT.iterdir():
            (made / entry.name).symlink_to(entry)
        subprocess.run(["cp", *shared.iterdir(), made], check=True)
        return made

    return folder


@cases(lambda it: it.language == "sh" and it.how != "file")
def test_commands_do_what_the_page_says(block, folder_of):
    if block.how == "needs":
        pytest.skip(f"it needs {block.argument}")
    if block.how == "run by":
        assert (ROOT / block.argument).is_file()
        pytest.skip(f"{block.argument} runs it")
    folder, index = folder_of(block.page), BLOCKS.index(block)
    for earlier in BLOCKS[:index]:
        file = folder / (earlier.argument or "")
        if (earlier.page, earlier.how) == (block.page, "file") and not file.exists():
            file.write_text(earlier.text)
    done = shell(block.text, folder)
    assert (done.returncode != 0) == (block.how == "fails"), done.stdout
    for shown in BLOCKS[index + 1 : index + 2]:
        for line in shown.text.splitlines() if shown.how == "output" else []:
            assert re.search(".*".join(map(re.escape, line.split("…"))), done.stdout), done.stdout


def lines(code):
    return [it for line in code.splitlines() if (it := re.sub(r"(//|# ).*", "", line).strip())]


def stands_in(snippet, code):
    rest = iter(code)
    return all(line in rest for line in snippet)


@cache
def code_that_runs():
    patterns = ["examples/**/*", "tests/**/*", "crates/*/tests/**/*", "crates/verify/kinds/*"]
    files = [it for pattern in patterns for it in ROOT.glob(pattern) if it.is_file()]
    return [lines(it.read_text(errors="replace")) for it in files]


@cases(lambda it: it.language not in ("sh", "text") and it.how != "file")
def test_a_snippet_stands_in_code_that_runs(block):
    if block.language == "rust":
        assert f'"../{block.page.relative_to(ROOT)}"' in (ROOT / "src/lib.rs").read_text()
    elif block.how == "needs":
        pytest.skip(f"it needs {block.argument}")
    else:
        assert any(stands_in(lines(block.text), it) for it in code_that_runs())


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda it: it.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]
