"""Reads a report: its JSON, what a browser shows of it, and what a browser prints."""

import io
import json
import re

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
    """Prints the page on A4, and returns the text of all sheets, with single spaces between words."""
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    return " ".join(word for sheet in sheets for word in sheet.extract_text().split())
