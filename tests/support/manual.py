"""The manual's pages, and the blocks of code in them."""

import re

from tests.support.command import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def page(name):
    return next((ROOT / "docs").rglob(f"{name}.md"))


def blocks(language, pages=PAGES):
    return [block for each in pages for block in re.findall(rf"```{language}\n(.*?)```", each.read_text(), re.DOTALL)]


def shell_commands(pages=PAGES):
    """Each command, with the output that is shown for it, if any is."""
    for block in blocks("(?:sh|console)", pages):
        lines = re.sub(r"\\\n\s*", "", block)
        if lines.startswith("$ "):
            yield from (part.partition("\n")[::2] for part in re.split(r"^\$ ", lines, flags=re.MULTILINE)[1:])
        else:
            yield from ((re.sub(r" +# .*", "", line), None) for line in lines.splitlines() if line)


def shows(shown, printed):
    """A line of three dots stands for any lines."""
    return re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), printed, re.DOTALL)


def table(name, first_heading):
    """The rows of a page's table, each as its cells."""
    rows = page(name).read_text().partition(f"\n| {first_heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)
