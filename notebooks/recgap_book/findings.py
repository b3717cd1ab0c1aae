"""How a chapter ends."""

from collections.abc import Sequence

from IPython.display import Markdown


def finding(claims: Sequence[tuple[str, str]], closing: str = "", otherwise: str = "") -> Markdown:
    """A paragraph for each claim and its detail. The first claim is the one to repeat, and is bold."""
    texts = [
        f"{claim}. {detail}" if index else f"**{claim}.** {detail}" for index, (claim, detail) in enumerate(claims)
    ]
    return Markdown("\n\n".join([*texts, closing]) if texts else otherwise)
