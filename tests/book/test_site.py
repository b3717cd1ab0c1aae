import re

import nbformat
import pytest
import yaml
from myst_parser.mdit_to_docutils.base import default_slugify

from recgap_core.files import DATA
from tests.book.site import faults

CHAPTER = '<section id="finding"><p>It is 1,200.0 (-3.5 to 12).</p></section><section id="other"><p>7</p></section>'
LINK = '<a href="noise.html#finding">see</a>'


@pytest.mark.parametrize(
    ("first_page", "fault"),
    [
        (f"<p>1200 on GPT-2 and Pythia-160m, by Geng et al. [2026], in Table 3, with 95% intervals. {LINK}</p>", None),
        (f"<table><tr><td><p>-3.5</p></td><td>{LINK}</td></tr></table>", None),
        (f"<p>3.5 {LINK}</p>", "3.5 is in no section"),
        (f"<p>It is 7. {LINK}</p>", "7 is in no section"),
        (f"<p>12</p><p>{LINK}</p>", "12 is in no section"),
        ('<a href="noise.html#gone">see</a>', "the link noise.html#gone is dead"),
        ('<a href="../tables/table-1.csv">see</a>', "the link ../tables/table-1.csv is dead"),
        ('<img src="data:," alt="../_images/0a.png">', "has no alt text"),
    ],
)
def test_the_check_of_the_built_book(first_page, fault, tmp_path):
    (tmp_path / "notebooks").mkdir()
    for name, body in {"introduction": first_page, "noise": CHAPTER}.items():
        (tmp_path / "notebooks" / f"{name}.html").write_text(f"<article>{body}</article>")
    assert [fault in each for each in faults(tmp_path)] == [True] * bool(fault)


def cells_of(page, kinds=("markdown", "code")):
    if page.suffix == ".md":
        return page.read_text()
    return "\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type in kinds)


def test_every_page_is_in_the_contents_and_every_link_in_its_source_has_its_anchor():
    pages = [*DATA.glob("notebooks/*.ipynb"), *DATA.glob("book/**/*.md")]
    toc = yaml.safe_load((DATA / "_toc.yml").read_text())
    listed = [toc["root"], *(chapter["file"] for part in toc["parts"] for chapter in part["chapters"])]
    assert sorted(listed) == sorted(page.relative_to(DATA).with_suffix("").as_posix() for page in pages)
    anchors = {
        page: {"", *map(default_slugify, re.findall(r"^#{1,3} (.*)", cells_of(page, ["markdown"]), re.MULTILINE))}
        for page in pages
    }
    links = [
        (page, *link)
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb)|(?=#))#?([\w-]*)\)", cells_of(page))
    ]
    dead = [
        (page.name, path, anchor)
        for page, path, anchor in links
        if anchor not in anchors.get((page.parent / path).resolve() if path else page, ())
    ]
    assert len(links) > 100 and not dead
