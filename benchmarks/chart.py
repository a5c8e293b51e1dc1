"""A bar chart of one workload's rates, as SVG."""

from html import escape
from statistics import median

from benchmarks.contenders import bare, tocsin
from benchmarks.report import Result

_WIDTH, _LEFT, _LONGEST, _TOP, _ROW = 720, 200, 430, 44, 28
_TITLE = "Records a second on the fleet workload"


def bars(results: list[Result]) -> str:
    """The bare loop is left out, since it processes nothing."""
    rates = {r.entry.name: median(r.rates) for r in results if not r.failed and r.entry.name != bare.NAME}
    height = _TOP + _ROW * len(rates) + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
        ' role="img" font-family="sans-serif" font-size="14" fill="#1f2328">',
        f"<title>{_TITLE}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="16" y="26" font-weight="bold">{_TITLE}</text>',
    ]
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda each: -each[1])):
        top, length = _TOP + row * _ROW, max(1, round(_LONGEST * rate / max(rates.values())))
        colour = "#c2410c" if name in (tocsin.NAME, tocsin.TWO_WORKERS) else "#8c959f"
        lines += [
            f'<text x="{_LEFT - 8}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="20" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 8}" y="{top + 15}">{rate:,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
