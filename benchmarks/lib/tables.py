"""Results are printed as Markdown tables, in the form that the docs have."""


def row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def header(*titles):
    return row(*titles) + "\n" + row(*["---"] * len(titles))
