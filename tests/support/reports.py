"""Reads a report: its JSON, what a browser shows of it, and what a browser prints."""

import io
import json
import re
import unicodedata

from pypdf import PdfReader


def content(path):
    return json.loads(re.search(r'id="content">(.*?)</script>', path.read_text())[1])


def table(page, title):
    """Returns the cells of the rows that a table shows."""
    return [row.split("\t") for row in page.locator(f"table[aria-label='{title}'] tbody tr").all_inner_texts()]


def cards(page):
    """Returns each card's value and detail, by its name."""
    texts = page.locator(".card").evaluate_all("cards => cards.map(card => [...card.children].map(c => c.textContent))")
    return {name: (value, detail) for name, value, detail in texts}


def printed(page):
    """Prints the page on A4, and returns the text of all sheets, with single spaces between words.

    It fails if anything is wider than the sheet, since a browser would then cut it off or shrink all the rest.
    """
    too_wide = """() => {
        dispatchEvent(new Event("beforeprint"));
        const edge = document.querySelector("main").getBoundingClientRect().right + 1;
        return [...document.querySelectorAll("main :not(svg *)")]
            .filter((node) => node.getBoundingClientRect().right > edge).map((node) => node.outerHTML.slice(0, 80));
    }"""
    pdf = page.pdf(format="A4")
    assert page.evaluate(too_wide) == []
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    return " ".join(word for sheet in PdfReader(io.BytesIO(pdf)).pages for word in sheet.extract_text().split())


def assert_printed_whole(page, path):
    """Checks that the print of a report has every row of each table, and the heading of each chart."""
    report, text = content(path), _squeezed(printed(page))
    for tab in (report.get("sweep") or {}).get("tabs", []):
        for row in tab["cells"]:
            assert re.search("(current|best)*".join(re.escape(_squeezed(cell)) for cell in row), text), row
    for section in filter(None, [report["totals"], *report["tables"]]):
        for row in section["rows"]:
            assert _squeezed("".join(row)) in text, (section["title"], row)
    for chart in report["charts"]:
        heading = _squeezed(chart["rule"] + chart["key"]), _squeezed(chart["time"] or chart["about"])
        assert re.search("[a-z]*".join(map(re.escape, heading)), text), heading
    assert _squeezed(report["plan"]) in text


def _squeezed(text):
    """Lines may break anywhere on paper, and the page spells times without their T and Z."""
    return "".join(re.sub(r"(\d)T([\d:.]+)Z", r"\1 \2", unicodedata.normalize("NFKC", text)).split())
