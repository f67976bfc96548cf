"""Printing figures as Markdown tables, and judging them against their targets."""


def table(title, headings, rows):
    rows = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
    print(f"\n{title}\n", *lines, sep="\n", flush=True)


def seconds(value):
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.0f} ms" if value >= 0.01 else f"{value * 1000:.1f} ms"


def size(megabytes):
    return f"{megabytes:,.0f} MB" if megabytes >= 10 else f"{megabytes:.2g} MB"


def percent(share):
    return f"{share:.1%}"


def verdict(value, base, most):
    ratio = value / base if base else float("inf")
    return f"{ratio:.3g}", f"{most:g}", "met" if ratio <= most else "MISSED"
