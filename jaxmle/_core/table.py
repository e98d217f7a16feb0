"""The one layout of everything that is shown: as text in a terminal, and as HTML in a notebook."""

import dataclasses
import html
from collections.abc import Sequence

_MAX_ROWS = 64


@dataclasses.dataclass(frozen=True)
class Table:
    """A title, rows under a header, and notes. Each may be empty, and all are plain text."""

    title: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        """The first column is aligned to the left, and the others to the right."""
        cells = [self.header, *self.rows[:_MAX_ROWS]] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = (
            "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip()
            for first, *others in cells
        )
        return "\n\n".join(filter(None, [self.title, "\n".join(lines), "\n".join(self._notes())]))

    def html(self) -> str:
        title = f"<p>{_tags('strong', [self.title])}</p>" if self.title else ""
        body = "".join(f"<tr>{_tags('td', row)}</tr>" for row in self.rows[:_MAX_ROWS])
        table = f"<table><thead><tr>{_tags('th', self.header)}</tr></thead><tbody>{body}</tbody>"
        content = title + (f"{table}</table>" if body else "") + _tags("p", self._notes())
        # Notebooks would typeset what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'

    def _notes(self) -> list[str]:
        hidden = len(self.rows) - _MAX_ROWS
        return [f"... and {hidden:,} more rows."] * (hidden > 0) + list(self.notes)


class Tabular:
    """What describes itself as a `Table` prints as one, and shows as one in a notebook."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def _tags(name: str, texts: Sequence[str]) -> str:
    return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)
