"""Checks the built book. `make book` ends with `python -m tests.book.site _build/html`."""

import re
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup

FIRST_PAGE = "notebooks/introduction.html"
BLOCKS = ["p", "li", "tr", "figcaption"]
# Not a part of a name, as in GPT-2 or k48_s810, nor the number of a table, nor the intervals' level.
NUMBER = re.compile(r"(?<![\w.-])(?<!Table )(?<!Figure )(?<!Section )(?!95% )-?\d+(?:,\d{3})*(?:\.\d+)?(?!\w|\.\d)")


@cache
def read(page):
    soup = BeautifulSoup(page.read_text(), "html.parser")
    for hidden in soup.select("svg, .cell_input, .tag_injected-parameters"):
        hidden.decompose()
    return soup


def target(page, url):
    """The file that a link names, and its anchor. The file is None if it is not the book's."""
    parts = urlsplit(url)
    if parts.scheme or parts.netloc:
        return None, ""
    return (page.parent / unquote(parts.path)).resolve() if parts.path else page, unquote(parts.fragment)


def dead_links(page):
    for element in read(page).select("a[href], img[src]"):
        path, anchor = target(page, url := element.get("href", element.get("src")))
        if path and (not path.is_file() or (anchor and not read(path).find(id=anchor))):
            yield f"the link {url} is dead"


def pictures_without_text(page):
    for picture in read(page).select("article img"):
        if picture.get("alt", "") == "" or re.search(r"\.(png|svg)$", picture["alt"]):
            yield f"the picture {picture['src'][:60]} has no alt text"


def numbers(element):
    texts = (text for text in element.find_all(string=True) if not text.find_parent(["code", "h1", "h2", "h3"]))
    plain = re.sub(r"et al\. \[?\d{4}\]?", "", " ".join(" ".join(texts).replace("−", "-").split()))
    return {float(number.replace(",", "")) for number in NUMBER.findall(plain)}


def unbacked_numbers(page):
    """Each number must stand in a section of another page, which its paragraph, row or caption links to."""
    for block in read(page).article.find_all(BLOCKS):
        if block.find_parent(BLOCKS):
            continue
        backed = set()
        for path, anchor in (target(page, link["href"]) for link in block.select("a[href]")):
            if path not in (None, page) and anchor and path.is_file() and (section := read(path).find(id=anchor)):
                backed |= numbers(section)
        for number in sorted(numbers(block) - backed):
            yield f"{number:g} is in no section that this links to: {' '.join(block.text.split())[:80]}"


def faults(site):
    pages = [page for part in ("notebooks", "book") for page in sorted((site.resolve() / part).rglob("*.html"))]
    checks = [(page, check) for page in pages for check in (dead_links, pictures_without_text)]
    checks.append((site.resolve() / FIRST_PAGE, unbacked_numbers))
    return [f"{page.name}: {fault}" for page, check in checks for fault in check(page)]


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
